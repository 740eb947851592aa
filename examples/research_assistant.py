"""Searches, reads, calculates and runs code, and reports with sources that it really saw.

python examples/research_assistant.py "How tall is the Eiffel Tower, in feet?"
python examples/research_assistant.py --plan "How much longer is the Rhine than the Elbe?"
"""

import argparse
import asyncio
import re
import sys

from pydantic import BaseModel, Field

from journeyman import Agent, Context, JourneymanError, Limits, Settings, ToolCall, workflow
from journeyman.events import Planned, TaskChanged, ToolStarted
from journeyman.patterns import plan_and_execute
from journeyman.tools import calculator, fetch_url, run_python, web_search

RESEARCH = (
    "Search the web, and read a page if its excerpt is not enough. Never calculate in your head: "
    "use the calculator or Python. Give the URL of each fact."
)


class Report(BaseModel):
    answer: str
    sources: list[str] = Field(min_length=1, description="URLs of the pages that it rests on.")


class Seen(BaseModel):
    urls: list[str] = []


async def note_sources(call, next):
    result = await next(call)
    if isinstance(call, ToolCall) and call.tool.untrusted:
        found = re.findall(r"(?m)^(?:Source: )?(https?://\S+)$", result.text)
        call.context.scratchpad(Seen).urls += found
    return result


def sources_were_seen(ctx: Context, report: Report) -> None:
    seen = ctx.scratchpad(Seen).urls
    if invented := [url for url in report.sources if url not in seen]:
        known = f"Cite only these: {', '.join(dict.fromkeys(seen))}" if seen else "Search first."
        raise ValueError(f"{invented[0]} was not retrieved. {known}")


def research_assistant(model=None, web=(web_search, fetch_url)):
    looks_up = {
        "instructions": RESEARCH,
        "tools": [*web, calculator, run_python],
        "settings": Settings(tool_choice="web_search"),  # binds only the first reply
        "middleware": [note_sources],
    }
    reports = {"output": Report, "validate": sources_were_seen}
    alone = Agent(model, name="assistant", **looks_up, **reports)
    researcher = Agent(model, name="researcher", **looks_up)
    writer = Agent(model, name="writer", **reports)

    @workflow(limits=Limits(steps=40))
    async def research(question: str, plan: bool = False) -> Report:
        if plan:
            return (await plan_and_execute(question, researcher, answer=writer)).output
        return await alone(question)

    return research


async def show(stream) -> None:
    async for event in stream:
        match event:
            case Planned():
                print("plan   ", [(task.name, *task.needs) for task in event.tasks], flush=True)
            case TaskChanged():
                print(f"{event.status:7} {event.name!r}: {event.detail!r}", flush=True)
            case ToolStarted():
                print(f"call    {event.name} {event.arguments}", flush=True)
    report = stream.run.output
    print("", report.answer, "", *report.sources, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Research a question on the web.")
    parser.add_argument("question")
    parser.add_argument("--plan", action="store_true", help="split it into tasks first")
    try:
        asyncio.run(show(research_assistant().stream(**vars(parser.parse_args()))))
    except JourneymanError as error:
        sys.exit(str(error))
