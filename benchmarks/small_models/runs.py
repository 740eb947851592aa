"""What the runners of the tasks and of BFCL share: the model, `evaluate`, and invalid calls."""

import argparse
import asyncio
from pathlib import Path

from sheet import Sheet

from journeyman import Agent
from journeyman.agent_file import imported
from journeyman.errors import UsageError
from journeyman.evals import Case, Result, evaluate
from journeyman.messages import Assistant, Call
from journeyman.model import Model, ModelCall, Reply
from journeyman.models import resolve
from journeyman.schema import checker


class Outage(Exception):
    """The model could not be asked, so the case has no result."""


class Attempt:
    """One case on an agent with default settings. Its middleware keeps the model's replies."""

    def __init__(self, model: Model, tools: list, first_reply_only: bool = False) -> None:
        self.agent = Agent(model, tools=tools, middleware=[self._watch])
        self.first_reply_only = first_reply_only
        self.replies: list[Assistant] = []
        self.invalid = 0

    async def _watch(self, call, next):
        reply = await next(call)
        if not isinstance(call, ModelCall):
            return reply
        self.replies.append(reply.message)
        schemas = {tool.name: tool.schema for tool in call.tools}
        self.invalid += sum(is_invalid(one, schemas) for one in reply.message.calls)
        return Reply(Assistant("Stopped."), reply.usage) if self.first_reply_only else reply

    async def result(self, question: str, check) -> Result:
        report = await evaluate(self.agent, [Case(input=question, check=check)], allow_writes=True)
        [result] = report.results
        if report.outages:
            raise Outage(result.failures["outage"])
        self.why = "; ".join(result.failures.values()) or None
        self.costs = {"seconds": result.seconds, "tokens": result.tokens, "invalid": self.invalid}
        return result


def is_invalid(call: Call, schemas: dict[str, dict]) -> bool:
    """Whether it names no tool, breaks the schema or has an argument that the schema lacks."""
    if call.malformed is not None or call.name not in schemas:
        return True
    try:
        checker(schemas[call.name] | {"additionalProperties": False})(call.arguments)
    except ValueError:
        return True
    return False


def chosen_model(options: argparse.Namespace) -> Model:
    try:
        return resolve(options.model, base_url=options.base_url)
    except UsageError:
        if options.base_url or ":" not in options.model:
            raise
        return imported(options.model, Path.cwd())


async def measure(cases: list[dict], options: argparse.Namespace, attempt) -> None:
    sheet, model = Sheet(cases, options), chosen_model(options)
    waiting = iter(sheet.todo)

    async def work() -> None:
        for case in waiting:
            try:
                sheet.add(case, **await attempt(case, model))
            except Outage as outage:
                print(f"No result for {case['id']}: {outage}", flush=True)

    try:
        await asyncio.gather(*(work() for _ in range(options.concurrency)))
    finally:
        sheet.summarise()
