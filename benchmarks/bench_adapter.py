"""Journeyman's entry in the agent benchmark: defaults, no step limit, and tools that are reads."""

from contextlib import asynccontextmanager

from journeyman import Agent, Limits, tool
from journeyman.events import RunFinished, TextDelta
from journeyman.models import OpenAIChat

DURABLE = True


@asynccontextmanager
async def open_agent(setup):
    agent = Agent(
        OpenAIChat(setup.model, base_url=setup.base_url, api_key=setup.api_key),
        instructions=setup.instructions,
        tools=[tool(function, effect="read") for function in setup.tools],
        limits=Limits(steps=None),
        journal=setup.db,
    )

    async def run(prompt, on_text):
        if not setup.stream:
            return (await agent.run(prompt)).output
        async for event in agent.stream(prompt):
            if isinstance(event, TextDelta):
                on_text(event.text)
            elif isinstance(event, RunFinished):
                answer = event.output
        return answer

    yield run
