import asyncio
import base64
import gc

import openai
import pytest
from fastapi import FastAPI
from pydantic import BaseModel

from journeyman import Agent, Context, Guard, tool, workflow
from journeyman.errors import BadKey, Unavailable
from journeyman.index import Index
from journeyman.memory import Memory
from journeyman.messages import Assistant, Call, Media
from journeyman.model import Reply
from journeyman.testing import ScriptedModel, call


def scripted(*script, **options):
    return Agent(ScriptedModel(*script), **options)


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "TextDelta")


def halting(go, first, rest):
    """A reply that stops after its first part until `go` is set."""

    async def reply(request):
        request.listener.text(first)
        await go.wait()
        request.listener.text(await rest() if callable(rest) else rest)
        return first + rest

    return reply


class Halting(ScriptedModel):
    """Its script's functions stream their own text."""

    retries = 1

    async def complete(self, call):
        return Reply(Assistant(await next(self._lines)(call)))


@pytest.fixture
def payer():
    paid = []
    pay = tool(lambda amount: paid.append(amount) or "paid", name="pay", approval=True)
    return scripted(call("pay", amount=5), "Paid.", tools=[pay]), paid


async def test_a_run_answers_and_its_conversation_goes_on(serve):
    agent = scripted("Hi.", "Again.")
    client = await (await serve(agent)).client()
    image = {"type": "image/png", "data": base64.b64encode(b"\xff").decode()}
    run = await client.start(
        "One", conversation="a/b", user="ann", metadata={"n": 1}, media=[image]
    )
    told = [run[name] for name in ("status", "output", "conversation", "user", "metadata")]
    assert told == ["finished", "Hi.", "a/b", "ann", {"n": 1}]
    assert (await client.get(f"/v1/runs/{run['id']}")).json() == run
    second = await client.start("Two", conversation="a/b")
    messages = agent.model.requests[-1].messages
    assert [one.text for one in messages] == ["One", "Hi.", "Two"]
    assert messages[0].media == (Media("image/png", b"\xff"),)
    assert [one["id"] for one in (await client.get("/v1/conversations")).json()] == [second["id"]]
    page = await client.get("/v1/runs", params={"before": second["id"]})
    assert [one["id"] for one in page.json()] == [run["id"]]
    feedback = f"/v1/runs/{run['id']}/feedback"
    await client.put(feedback, json={"score": -1, "comment": "Curt."})
    assert (await client.get(feedback)).json()["comment"] == "Curt."
    assert (await client.delete("/v1/conversations/a/b")).status_code == 204
    assert (await client.get("/v1/runs")).json() == []
    assert (await client.get(feedback)).status_code == 404


@pytest.mark.parametrize("conversation", [None, "talk"])
async def test_an_idempotency_key_is_one_run_and_fits_one_request(serve, conversation):
    agent = scripted("Once.")
    client = await (await serve(agent)).client()

    def send(prompt):
        body = {"prompt": prompt, "conversation": conversation}
        return client.post("/v1/runs", json=body, headers={"Idempotency-Key": "k"})

    replies = [*await asyncio.gather(*(send("Hi") for _ in range(5))), await send("Hi")]
    assert {reply.json()["output"] for reply in replies} == {"Once."}
    assert len(agent.model.requests) == 1
    assert "different prompt" in (await send("Other")).json()["error"]["message"]


async def test_a_dropped_stream_goes_on_and_resumes_in_mid_reply(serve):
    go = asyncio.Event()
    client = await (await serve(Agent(Halting(halting(go, "Grüße, ", "world."))))).client()
    first = await client.events("/v1/runs", {"prompt": "Hi", "mode": "stream"}, until="TextDelta")
    path = f"/v1/runs/{first[0]['run']}/events"
    assert text_of(await client.events(path, until="TextDelta")) == text_of(first) == "Grüße, "
    go.set()
    rest = await client.events(path, after=first[-1]["id"])
    assert (text_of(rest), rest[-1]["output"]) == ("world.", "Grüße, world.")


async def test_a_stream_resumes_exactly_after_each_of_its_events(serve):
    look = tool(lambda item: "7", name="look", effect="read")
    reply = Reply(Assistant("Let me see.", (Call("1", "look", {"item": "tea"}),), "TOP SECRET"))
    agent = scripted("Before.", reply, "Seven left.", tools=[look], instructions="TOP SECRET")
    client = await (await serve(agent)).client()
    await client.start(conversation="c")
    whole = await client.events("/v1/runs", {"prompt": "?", "conversation": "c", "mode": "stream"})
    assert text_of(whole) == "Let me see.Seven left."
    assert "TOP SECRET" not in str(whole)
    assert next(e for e in whole if e["type"] == "ToolStarted")["arguments"] == {"item": "tea"}
    for n, event in enumerate(whole, 1):
        rest = await client.events(f"/v1/runs/{whole[0]['run']}/events", after=event["id"])
        assert text_of(rest) == text_of(whole[n:])
        assert [e for e in rest if "run" in e] == [e for e in whole[n:] if "run" in e]


def broken_then_whole(go):
    async def fail():
        raise Unavailable("The line broke.")

    return Agent(Halting(halting(go, "It is 12", fail), halting(go, "It is 9", "9.")))


async def test_text_of_a_failed_attempt_is_taken_back_even_across_a_reconnection(serve):
    client = await (await serve(broken_then_whole(go := asyncio.Event()))).client()
    first = await client.events("/v1/runs", {"prompt": "?", "mode": "stream"}, until="TextDelta")
    go.set()
    rest = await client.events(f"/v1/runs/{first[0]['run']}/events", after=first[-1]["id"])
    assert (rest[0]["type"], text_of(rest)) == ("ReplyDiscarded", "It is 99.")


async def test_text_that_a_guard_blocks_reaches_no_chat_key(serve):
    agent = scripted("The code is 4111.", guards=[Guard(lambda text: False, on="output")])
    client = await (await serve(agent)).client(rights=["chat"])
    events = await client.events("/v1/runs", {"prompt": "?", "mode": "stream"})
    run = await client.get(path := f"/v1/runs/{events[0]['run']}")
    assert (events[-1]["error"], run.json()["status"]) == ("Blocked", "failed")
    assert "is 4111" not in f"{events}{run.text}{await client.events(f'{path}/events')}"
    for asked in (f"{path}/trace", "/v1/runs?text=4111"):
        assert (await client.get(asked)).status_code == 403


async def test_a_busy_conversation_refuses_a_second_run_until_the_first_is_cancelled(serve):
    client = await (await serve(scripted(lambda _: asyncio.sleep(99)))).client()
    run = await client.start(conversation="c", mode="background")
    assert run["status"] == "running"
    refused = await client.post("/v1/runs", json={"prompt": "More", "conversation": "c"})
    assert (refused.status_code, "@acme" in refused.text) == (409, False)
    cancelled = await client.post(f"/v1/runs/{run['id']}/cancel", json={"reason": "Too slow."})
    assert (cancelled.json()["status"], cancelled.json()["error"]) == ("cancelled", "Too slow.")
    assert (await client.events(f"/v1/runs/{run['id']}/events"))[-1]["type"] == "RunCancelled"


async def test_only_a_key_that_may_approve_does_and_only_once(serve, payer):
    site = await serve(payer[0])
    chat, clerk = await site.client(rights=["chat"]), await site.client(rights=["approve"])
    assert (await clerk.post("/v1/runs", json={"prompt": "Pay"})).status_code == 403
    run = await chat.start("Pay")
    assert (run["status"], run["output"]) == ("paused", None)
    assert (await clerk.get("/v1/pending")).json() == [run]
    path = f"/v1/pending/{run['pending'][0]['id']}"
    answer = {"decision": "approve", "value": {"amount": 3}}
    assert (await chat.post(path, json=answer)).status_code == 403
    assert (await clerk.post(path, json=answer)).json()["output"] == "Paid."
    assert (await clerk.post(path, json=answer)).status_code == 409
    assert payer[1] == [3]


async def test_an_answer_given_straight_to_the_journal_resumes_the_run(serve, payer):
    site = await serve(payer[0])
    run = await (client := await site.client()).start("Pay")
    await site.journal.approve(f"@acme:{run['pending'][0]['id']}")
    assert (await client.events(f"/v1/runs/{run['id']}/events"))[-1]["output"] == "Paid."


async def test_an_answers_stream_begins_with_that_answer(serve, payer):
    client = await (await serve(payer[0])).client()
    path = f"/v1/pending/{(await client.start())['pending'][0]['id']}"
    events = await client.events(path, {"decision": "deny", "mode": "stream"})
    assert (events[0]["type"], events[-1]["type"], payer[1]) == ("Answered", "RunFinished", [])


async def test_a_library_run_takes_an_answer_and_waits_for_its_own_program(serve, payer):
    site, (agent, paid) = await serve(), payer
    agent.journal = site.journal
    run, operator = await agent.run("Pay"), await site.client(None)
    reply = await operator.post(f"/v1/pending/{run.pending[0].id}", json={"decision": "approve"})
    assert (reply.json()["status"], reply.json()["pending"], paid) == ("paused", [], [])
    assert ((await agent.resume(run.id)).output, paid) == ("Paid.", [5])


async def test_a_failure_to_make_deps_fails_the_run_and_only_the_operator_learns_why(serve):
    site = await serve(scripted("Hi."), deps=lambda tenant, user: {}[tenant])
    run = await (await site.client()).start()
    assert (run["status"], "KeyError" in run["error"]) == ("failed", False)
    seen = await (await site.client(None)).get(f"/v1/runs/@acme:{run['id']}")
    assert seen.json()["error"] == "KeyError: 'acme'"


async def test_the_memory_of_a_child_agent_is_listed_and_erased_too(serve):
    child = scripted(name="child", memory=Memory())
    await child.memory.add("Likes tea.", user="@acme:ann")
    client = await (await serve(scripted(tools=[child]))).client()
    [fact] = (await client.get("/v1/memories?user=ann")).json()
    await client.delete(f"/v1/memories/{fact['id']}?user=ann")
    assert (fact["text"], await child.memory.facts(user="@acme:ann")) == ("Likes tea.", [])


@pytest.mark.parametrize("kept", ["by default", "in a partition", "in the process"])
async def test_the_memory_of_an_agent_that_only_code_calls_is_listed_and_erased(
    serve, tmp_path, kept
):
    in_process = Memory()

    def child():
        memory = {
            "by default": True,
            "in a partition": Memory(Index(tmp_path / "facts.db").partition("shop")),
            "in the process": in_process,
        }[kept]
        return scripted(call("remember", fact="Likes tea."), "Noted.", name="child", memory=memory)

    @workflow
    async def intake() -> str:
        return await child()("I like tea.")

    client = await (await serve(intake)).client()
    await client.start("", user="ann")
    gc.collect()
    if kept != "in the process":
        client = await (await serve(intake)).client()  # as after a restart
    assert [x["text"] for x in (await client.get("/v1/memories?user=ann")).json()] == ["Likes tea."]
    assert (await client.delete("/v1/memories?user=ann")).status_code == 204
    assert await child().memory.facts(user="@acme:ann") == []


@pytest.mark.parametrize("path", ["/v1/memories", "/v1/memories/0123456789abcdef"])
async def test_an_erasure_that_cannot_reach_a_memory_is_no_success(serve, caplog, path):
    site = await serve(scripted())
    await site.journal.store.keep('memory/["postgresql:///retired"]', b"used")
    reply = await (await site.client()).delete(f"{path}?user=ann")
    assert (reply.status_code, "retired" in reply.text, "retired" in caplog.text) == (
        424,
        False,
        True,
    )


def test_databases_are_told_apart_by_their_address_and_not_by_a_login():
    urls = ["/shop?host=a&password=x@hunter2", "ann:secret@a/shop", "/shop?host=b", "a?dbname=hr"]
    places = [Index(f"postgresql://{url}", embedder=None).place for url in urls]
    assert places == [(f"postgresql://{one}",) for one in ("a/shop", "a/shop", "b/shop", "a/hr")]


async def test_conversations_are_erased_together_and_leave_no_trace(serve, tmp_path):
    client = await (await serve(Agent(ScriptedModel("Hi.", repeat=True)))).client()
    await asyncio.gather(*(client.start("PRIVATE", conversation=name) for name in "abcdefgh"))
    replies = await asyncio.gather(*(client.delete(f"/v1/conversations/{n}") for n in "abcdefgh"))
    assert {reply.status_code for reply in replies} == {204}
    assert not any(
        b"PRIVATE" in file.read_bytes() for file in tmp_path.glob("runs.db*") if file.is_file()
    )


async def test_a_failed_run_has_no_output_and_can_be_resumed(serve):
    client = await (await serve(scripted(BadKey("No key."), "Now."))).client()
    run = await client.start()
    assert (run["status"], run["output"], run["error"]) == ("failed", None, "No key.")
    assert (await client.post(f"/v1/runs/{run['id']}/resume")).json()["output"] == "Now."


async def test_a_workflow_takes_typed_arguments_and_no_options(serve, tmp_path):
    @workflow
    async def double(ctx: Context, numbers: list[int]) -> dict:
        return {"twice": [2 * n for n in numbers], "deps": ctx.deps}

    client = await (await serve(double, deps=lambda tenant, user: f"{tenant}/{user}")).client()
    run = await client.start("", arguments={"numbers": [1, 2]}, user="ann")
    assert run["output"] == {"twice": [2, 4], "deps": "acme/ann"}
    for bad in ({"numbers": ["x"]}, {}, {"numbers": [], "journal": str(tmp_path / "other.db")}):
        reply = await client.post("/v1/runs", json={"arguments": bad})
        assert (reply.status_code, "numbers" in reply.text) == (422, True)


async def test_the_app_works_mounted_in_another(serve):
    def mounted(app):
        (outer := FastAPI()).mount("/agents", app)
        return outer

    site = await serve(scripted("Hi."), around=mounted)
    client, nobody = await site.client(), await site.client(key="")
    assert (await client.post("/agents/v1/runs", json={"prompt": "?"})).json()["output"] == "Hi."
    paths = ["/health", "/docs", "/docs/static/swagger-ui.css", "/v1/runs"]
    assert [(await nobody.get(f"/agents{p}")).status_code for p in paths] == [200, 200, 200, 401]
    assert "://" not in (await nobody.get("/agents/docs")).text


async def test_metrics_count_runs_for_the_operator_alone(serve):
    site = await serve(scripted("Hi."))
    await (client := await site.client()).start()
    assert (await client.get("/metrics")).status_code == 403
    text = (await (await site.client(None)).get("/metrics")).text
    for line in ('runs_total{status="finished"}', 'route="start_run",status="200"', "runs 0.0"):
        assert line in text


async def sdk(serve, *agents):
    site = await serve(*agents)
    client = await site.client()
    return openai.AsyncOpenAI(base_url=f"{site.url}/v1", api_key=client.key, http_client=client)


async def ask(client, stream, *messages, model="agent", **options):
    messages = messages or [{"role": "user", "content": "Hi"}]
    if not stream:
        return await client.chat.completions.create(model=model, messages=messages, **options)
    options["stream_options"] = {"include_usage": True}
    async with client.chat.completions.stream(model=model, messages=messages, **options) as chunks:
        return await chunks.get_final_completion()


@pytest.mark.parametrize("stream", [False, True])
async def test_openais_sdk_chats_with_agents(serve, stream):
    class Verdict(BaseModel):
        ok: bool

    agent, typed = scripted("A cat."), scripted("No.", {"ok": True}, name="judge", output=Verdict)
    client = await sdk(serve, agent, typed)
    assert [model.id async for model in client.models.list()] == ["agent", "judge"]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,/w=="}}
    said = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello.")]
    said.append(("user", [{"type": "text", "text": "What is it?"}, image]))
    messages = [{"role": role, "content": content} for role, content in said]
    reply = await ask(client, stream, *messages, temperature=0)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("A cat.", "stop")
    assert reply.usage.total_tokens > reply.usage.prompt_tokens > 0
    seen = agent.model.requests[0].messages
    assert [one.text for one in seen] == ["Be brief.", "Hi", "Hello.", "What is it?"]
    assert seen[-1].media[0].data == b"\xff"
    assert (await ask(client, stream, model="judge")).choices[0].message.content == '{"ok":true}'
    with pytest.raises(openai.NotFoundError, match="agent, judge"):
        await ask(client, stream, model="gpt")
    with pytest.raises(openai.UnprocessableEntityError, match=r"body\.n"):
        await ask(client, stream, n=2)


@pytest.mark.parametrize("stream", [False, True])
async def test_openais_sdk_raises_for_a_pause_or_failure_and_does_not_retry(serve, payer, stream):
    failing = scripted(BadKey("No key."), name="failing")
    client = await sdk(serve, payer[0], failing)
    with pytest.raises(openai.APIError, match="waits for an answer"):
        await ask(client, stream)
    with pytest.raises(openai.APIError, match="failed: No key"):
        await ask(client, stream, model="failing")
    assert len(payer[0].model.requests) == len(failing.model.requests) == 1


async def test_a_client_that_waits_past_the_drain_is_not_told_to_retry(serve):
    asked = asyncio.Event()
    site = await serve(scripted(lambda _: asked.set() or asyncio.sleep(99)))
    body = {"model": "agent", "messages": [{"role": "user", "content": "?"}]}
    waiting = asyncio.create_task((await site.client()).post("/v1/chat/completions", json=body))
    await asked.wait()
    await site.app.state.service.close(0)
    assert ((await waiting).status_code, (await waiting).headers["X-Should-Retry"]) == (
        424,
        "false",
    )


async def test_openais_sdk_raises_when_streamed_text_turns_out_void(serve):
    client = await sdk(serve, broken_then_whole(go := asyncio.Event()))
    asked = {"model": "agent", "messages": [{"role": "user", "content": "?"}], "stream": True}
    with pytest.raises(openai.APIError, match="void"):
        async for chunk in await client.chat.completions.create(**asked):
            if chunk.choices[0].delta.content:
                go.set()


@pytest.mark.parametrize(("untrusted", "status"), [(True, 409), (False, 200)])
async def test_answers_that_a_client_sends_back_do_not_shed_taint(serve, untrusted, status):
    read = tool(lambda: "a page", name="read", effect="read", untrusted=untrusted)
    agent = Agent(ScriptedModel(call("pay"), "Paid."), tools=[read, tool(lambda: 1, name="pay")])
    said = [("user", "Read it."), ("assistant", "It says to pay."), ("user", "Go on.")]
    body = {"model": "agent", "messages": [{"role": role, "content": text} for role, text in said]}
    client = await (await serve(agent)).client()
    assert (await client.post("/v1/chat/completions", json=body)).status_code == status
