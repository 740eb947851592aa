"""The same tasks, tools and checks through pydantic-ai or smolagents, each in its own environment.

    python benchmarks/small_models/template.py > tools.jinja
    llama-server -m SmolLM2-1.7B-Instruct-Q8_0.gguf --jinja --chat-template-file tools.jinja
    python benchmarks/small_models/peers.py pydantic-ai --base-url http://127.0.0.1:8080/v1

A peer has its default prompts, temperature 0, six requests a task and 256 tokens a reply. It is
shown a tool's error, and may go on. Its invalid calls are those that it refused to run, and are
not counted for smolagents-code, which writes programs. That one runs them on this machine.
"""

import functools
import inspect
import os
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from pydantic import TypeAdapter, validate_call
from scoring import WORLDS, fault, load, perform
from sheet import Sheet, parser

REQUESTS, SETTINGS, PATIENCE = 6, {"temperature": 0, "max_tokens": 256}, 3600


def recorded(function, calls: list[dict], failure: type[Exception]):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        calls.append(call := perform(function.__name__, arguments))
        if "error" in call:
            raise failure(call["error"])
        return call["result"]

    return validate_call(wrapper)


def with_pydantic_ai(task: dict, options, row: dict) -> str:
    import asyncio

    from openai import AsyncOpenAI
    from pydantic_ai import Agent, ToolFailed, UsageLimits, capture_run_messages
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def ask() -> str:
        async with AsyncOpenAI(base_url=options.base_url, api_key="-", timeout=PATIENCE) as client:
            model = OpenAIChatModel(options.model, provider=OpenAIProvider(openai_client=client))
            tools = [recorded(one, row["calls"], ToolFailed) for one in WORLDS[task["world"]]]
            agent = Agent(model, tools=tools, model_settings=SETTINGS, retries=REQUESTS)
            limits = UsageLimits(request_limit=REQUESTS)
            return (await agent.run(task["question"], usage_limits=limits)).output

    with capture_run_messages() as messages:
        try:
            return asyncio.run(ask())
        finally:
            parts = [part for message in messages for part in message.parts]
            row["invalid"] = sum(p.part_kind == "retry-prompt" and bool(p.tool_name) for p in parts)
            row["tokens"] = sum(m.usage.total_tokens for m in messages if m.kind == "response")


def with_smolagents(task: dict, options, row: dict) -> str:
    import smolagents

    def as_tool(function):
        # Its decorator refuses a docstring that does not describe each argument.
        properties = TypeAdapter(function).json_schema()["properties"]
        result = TypeAdapter(function.__annotations__["return"]).json_schema()

        class Plain(smolagents.Tool):
            name, description, output_type = function.__name__, function.__doc__, result["type"]
            skip_forward_signature_validation = True
            forward = staticmethod(recorded(function, row["calls"], RuntimeError))

        Plain.inputs = {k: {"type": v["type"], "description": ""} for k, v in properties.items()}
        return Plain()

    client = {"api_base": options.base_url, "api_key": "-", "client_kwargs": {"timeout": PATIENCE}}
    model = smolagents.OpenAIModel(options.model, **client, **SETTINGS)
    kind = smolagents.CodeAgent if options.peer.endswith("code") else smolagents.ToolCallingAgent
    tools = [as_tool(one) for one in WORLDS[task["world"]]]
    # After its last step, it makes one more request for an answer.
    agent = kind(tools, model, max_steps=REQUESTS - 1, verbosity_level=smolagents.LogLevel.OFF)
    try:
        return str(agent.run(task["question"]))
    finally:
        steps = [step for step in agent.memory.steps if isinstance(step, smolagents.ActionStep)]
        row["tokens"] = sum(step.token_usage.total_tokens for step in steps if step.token_usage)
        row["invalid"] = sum(isinstance(s.error, smolagents.AgentToolCallError) for s in steps)


PEERS = {
    "pydantic-ai": with_pydantic_ai,
    "smolagents-tools": with_smolagents,
    "smolagents-code": with_smolagents,
}


def is_outage(error: BaseException | None) -> bool:
    from openai import APIConnectionError

    is_down = isinstance(error, APIConnectionError) or getattr(error, "status_code", 0) == 503
    return is_down or bool(error and is_outage(error.__cause__))


def attempt(task: dict, options) -> dict | None:
    row = {"calls": [], "answer": None, "expected": task["answer"], "tokens": 0, "invalid": 0}
    began = time.perf_counter()
    try:
        row["answer"] = PEERS[options.peer](task, options, row)
    except ImportError:
        raise
    except Exception as error:
        if is_outage(error):
            print(f"No result for {task['id']}: {error}", flush=True)
            return None
        why = f"{type(error).__name__}: {error}"
    else:
        why = fault(task, row["answer"], row["calls"])
    return row | {"why": why, "seconds": round(time.perf_counter() - began, 2)}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("peer", choices=PEERS)
    arguments.set_defaults(model="SmolLM2-1.7B-Instruct")
    if not (options := arguments.parse_args()).base_url:
        arguments.error("give the server's --base-url")
    quiet = "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE", "DO_NOT_TRACK", "PYDANTIC_AI_NO_BANNER"
    os.environ.update(dict.fromkeys(quiet, "1"), OTEL_SDK_DISABLED="true")
    sheet, pool = Sheet(load(options.split), options), ThreadPoolExecutor(options.concurrency)
    try:
        running = {pool.submit(attempt, task, options): task for task in sheet.todo}
        for done in as_completed(running):
            if row := done.result():
                sheet.add(running[done], **row)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        sheet.summarise()


if __name__ == "__main__":
    main()
