"""Ways to put agents and code together. Each is durable in a workflow, and works without one."""

from journeyman.patterns.chains import Chain, Stopped, chain
from journeyman.patterns.checklist import Checklist
from journeyman.patterns.critique import critic, refine
from journeyman.patterns.fanning import Incomplete, Vote, fan_out, map_each, vote
from journeyman.patterns.planning import Outcome, plan_and_execute
from journeyman.patterns.routing import by_keywords, by_model, by_similarity, reflex, route
from journeyman.patterns.teams import handoff
from journeyman.patterns.workers import GaveUp

__all__ = [
    "Chain",
    "Checklist",
    "GaveUp",
    "Incomplete",
    "Outcome",
    "Stopped",
    "Vote",
    "by_keywords",
    "by_model",
    "by_similarity",
    "chain",
    "critic",
    "fan_out",
    "handoff",
    "map_each",
    "plan_and_execute",
    "refine",
    "reflex",
    "route",
    "vote",
]
