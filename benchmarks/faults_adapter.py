"""Journeyman's entry in the fault suite, with default settings."""

from harness import API_KEY, Job, main

from journeyman import Agent
from journeyman.models import OpenAIChat


async def run(job: Job) -> object:
    agent = Agent(OpenAIChat(job.model, base_url=job.base_url, api_key=API_KEY), tools=job.tools)
    if not job.stream:
        return (await agent.run(job.prompt)).output
    return [event async for event in agent.stream(job.prompt)][-1].output


main(run)
