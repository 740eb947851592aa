"""Agents that survive crashes, never repeat a side effect, and need no API key."""

from typing import TYPE_CHECKING

from journeyman.lazy import exports

if TYPE_CHECKING:
    from journeyman.agent import Agent as Agent
    from journeyman.brief import Guard as Guard
    from journeyman.context import Context as Context
    from journeyman.errors import JourneymanError as JourneymanError
    from journeyman.errors import ToolError as ToolError
    from journeyman.events import Pending as Pending
    from journeyman.journal import Journal as Journal
    from journeyman.limits import Limits as Limits
    from journeyman.messages import Media as Media
    from journeyman.model import ModelCall as ModelCall
    from journeyman.model import Price as Price
    from journeyman.model import Settings as Settings
    from journeyman.run import Run as Run
    from journeyman.secrets import Secret as Secret
    from journeyman.steps import step as step
    from journeyman.toolkit import Tool as Tool
    from journeyman.toolkit import ToolCall as ToolCall
    from journeyman.toolkit import tool as tool
    from journeyman.workflows import parallel as parallel
    from journeyman.workflows import workflow as workflow

# Names load at first use, so that the command can show its help at once.
_MODULES = {
    "agent": ["Agent"],
    "brief": ["Guard"],
    "context": ["Context"],
    "errors": ["JourneymanError", "ToolError"],
    "events": ["Pending"],
    "journal": ["Journal"],
    "limits": ["Limits"],
    "messages": ["Media"],
    "model": ["ModelCall", "Price", "Settings"],
    "run": ["Run"],
    "secrets": ["Secret"],
    "steps": ["step"],
    "toolkit": ["Tool", "ToolCall", "tool"],
    "workflows": ["parallel", "workflow"],
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = exports(__name__, _MODULES)
