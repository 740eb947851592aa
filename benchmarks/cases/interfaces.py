"""Each workload through each interface"""

from copy import copy
from functools import cache, partial

import msgspec
from pydantic_core import to_jsonable_python

from benchmarks import serving, workloads
from benchmarks.serving import JOURNEYMAN, agent_options, home
from benchmarks.timing import case
from benchmarks.workloads import UNLIMITED, WORKLOADS, scripted
from journeyman import Agent, Journal

NAMES = [f"{kind}_{size * k}" for kind, (_, size, _) in WORKLOADS.items() for k in (1, 10)]
SERVED = agent_options([*NAMES, "talker"])


def team():
    return Agent(scripted(), tools=[getattr(workloads, name) for name in NAMES], limits=UNLIMITED)


@cache
def agent_of(name, journal):
    agent = copy(getattr(workloads, name))
    agent.journal = Journal.of(journal)
    return agent


async def library(name, prompt, journal=None, **more):
    return (await agent_of(name, journal).run(prompt, **more)).output


async def blocking(name, prompt, **more):
    return agent_of(name, None).run_sync(prompt, **more).output


async def streamed(name, prompt, **more):
    async for event in agent_of(name, None).stream(prompt, **more):
        last = event
    return last.output


async def durable(name, prompt, **more):
    return await library(name, prompt, home("runs.db"), **more)


async def command(name, prompt, conversation=None):
    options = [*agent_options([name]), "--journal", home("runs.db")]
    options += ["--conversation", conversation] if conversation else []
    return serving.command("ask", *options, input=prompt).removesuffix("\n")


async def http(name, prompt, client=None, **more):
    client = client or await serving.server(home("runs.db"), *SERVED)
    return (await client.json("/v1/runs", "POST", agent=name, prompt=prompt, **more))["output"]


async def http_streamed(name, prompt, client=None, **more):
    client = client or await serving.server(home("runs.db"), *SERVED)
    events = await client.events(
        "/v1/runs", "POST", agent=name, prompt=prompt, mode="stream", **more
    )
    return events[-1].get("output") or "".join(one["text"] for one in events if "text" in one)


async def openai(name, prompt, earlier=()):
    client = await serving.server(home("runs.db"), *SERVED)
    body = {"model": name, "messages": [*earlier, {"role": "user", "content": prompt}]}
    chunks = await client.events("/v1/chat/completions", "POST", stream=True, **body)
    return "".join(c["delta"].get("content") or "" for one in chunks for c in one["choices"])


async def mcp(name, prompt, **more):
    """One server has all workloads as its tools, since each start takes a second."""
    served = agent_options([name]) if more else ["--tools", f"--agent={__name__}:team"]
    client = await serving.mcp_client(*JOURNEYMAN, "mcp", *served, "--journal", home("runs.db"))
    return (await client.call_tool(name, {"task": prompt, **more})).content[0].text


async def postgres(name, prompt, **more):
    return await library(name, prompt, await serving.postgres(), **more)


async def cluster(name, prompt, **more):
    return await http_streamed(name, prompt, await serving.cluster(*SERVED), **more)


INTERFACES = {
    "async": library,
    "sync": blocking,
    "stream": streamed,
    "SQLite": durable,
    "PostgreSQL": postgres,
    "command": command,
    "HTTP": http,
    "HTTP stream": http_streamed,
    "OpenAI": openai,
    "MCP": mcp,
    "cluster": cluster,
}


async def answers(kind, through, trial, n):
    work, name = WORKLOADS[kind][2](n), f"{kind}_{n}"

    def read(output):
        is_json = isinstance(output, str) and not isinstance(work.answer, str)
        return msgspec.json.decode(output) if is_json else to_jsonable_python(output)

    ask = partial(INTERFACES[through], name, work.prompt)
    if through != "command":
        await ask()  # which starts its server
    await trial.time(ask, work.answer, read=read)
    if through in ("async", "sync") and work.floor:
        await trial.floor("pydantic", work.floor)
    elif through in ("HTTP", "OpenAI", "MCP", "HTTP stream"):
        await trial.floor("the library on SQLite", partial(durable, name, work.prompt))
    elif through == "cluster":
        await trial.floor("the library on PostgreSQL", partial(postgres, name, work.prompt))


async def turn(through, trial, n):
    """The first turn shows where the interface keeps a conversation, and the library fills it."""
    answer, prompt = "An answer of some length. " * 4, "What comes next in the story? " * 3
    ask = partial(INTERFACES[through], "talker", prompt, conversation=f"long{n}")
    if through == "OpenAI":
        pair = {"role": "user", "content": prompt}, {"role": "assistant", "content": answer}
        ask = partial(openai, "talker", prompt, pair * (n // 4))
    else:
        await ask()
        place = None if through in ("async", "sync", "stream") else home("runs.db")
        agent = agent_of("talker", place)
        [last] = await agent.journal.runs(limit=1)
        while (missing := n - len((await agent.journal.history(last.id))[1])) > 0:
            for _ in range(missing // 4 + 1):
                last = await agent.run(prompt, conversation=last.conversation)
    await trial.time(ask, answer.strip(), read=str.strip)


for through in INTERFACES:
    for kind, (title, size, _) in WORKLOADS.items():
        case(title, size, through)(partial(answers, kind, through))
    if through not in ("PostgreSQL", "cluster"):
        is_held = through not in ("command", "OpenAI")  # these two get the whole history anew
        case("A turn after {n:,} events", 1000, through, flat=is_held)(partial(turn, through))
