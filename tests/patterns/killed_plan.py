"""The kill test of `crashes`, on a plan with a failed task, a map and a handoff."""

import re

import crashes

from journeyman import step, workflow
from journeyman.events import Planned
from journeyman.patterns import handoff, map_each, plan_and_execute
from journeyman.testing import ScriptedModel, call


def planner(request):
    tasks = ["a", "b", "ca", "xb"] if "Make a plan" in request.messages[0].text else ["dc"]
    return {"tasks": [{"name": t[0], "goal": t[0], "needs": [*t[1:]]} for t in tasks]}


class Life(crashes.Life):
    def workflow(self):
        pay, clerk = step(self.tool("write")), self.agent("clerk", [[], ["approved", "read"]])
        kinds = {"a": "write", "d": "approved"}  # in the second plan, "write" would need approval

        async def worker(prompt):
            name = re.search("its result: (.)", prompt)[1]
            if name in kinds:
                desk = self.agent("desk", [[kinds[name], "transfer_to_clerk"]], [handoff(clerk)])
                return " ".join(re.findall("[0-9a-f]{32}", await desk("go")))
            return "FAILED" if name == "x" else " ".join(await map_each(lambda _: pay(), [1, 1]))

        @workflow(journal=self.journal)
        async def everything(prompt: str) -> str:
            model = ScriptedModel(planner, repeat=True)
            outcome = await plan_and_execute(prompt, worker, model=model, answer=len)
            return " ".join(outcome.results.values())

        return everything

    async def live(self, plan):
        await super().live(plan)
        assert sum(isinstance(e, Planned) for e in (await self.journal.get("run")).events) == 2

    def acknowledge(self, events):
        super().acknowledge(e for e in events if getattr(e, "call_id", "") != "task#1")


if __name__ == "__main__":
    crashes.Life = Life
    crashes.call = lambda name, **_: call(name)  # no tool here takes a task
    crashes.main("everywhere", "workflow")
