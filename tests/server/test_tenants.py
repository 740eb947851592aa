import asyncio
import re
import time
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts

from journeyman import Agent, Context, tool
from journeyman.memory import Memory
from journeyman.model import Price
from journeyman.server import service
from journeyman.server.keys import Allowance
from journeyman.testing import ScriptedModel, call

OPEN = re.compile(r"/(health|signin|openapi.json|docs.*|static.*)")
BODIES = {
    "/v1/runs": {"prompt": "Hi", "conversation": "plans", "user": "ann"},
    "/v1/chat/completions": {"model": "agent", "messages": [{"role": "user", "content": "Hi"}]},
    "/v1/pending/{id}": {"decision": "approve"},
    "/v1/runs/{id}/feedback": {"score": 1},
}


async def test_no_route_serves_no_key_or_shows_or_changes_another_tenants_things(serve):
    paid, memory = [], Memory()
    pay = tool(lambda to: paid.append(to), name="pay", approval=True)
    model = ScriptedModel(call("remember", fact="Loves PRIVATE tea."), call("pay", to="PRIVATE"))
    site = await serve(Agent(model, tools=[pay], memory=memory))
    owner, other = await site.client("acme"), await site.client("acme2")
    revoked = await site.client("acme")
    await site.keys.revoke(revoked.key)
    strangers = [await site.client(key=""), await site.client(key="jm_wrong"), revoked]
    run = await owner.start("PRIVATE", conversation="plans", user="ann")
    await owner.put(f"/v1/runs/{run['id']}/feedback", json={"score": 0, "comment": "PRIVATE"})

    async def state():
        paths = ["runs", "pending", "conversations", "memories?user=ann"]
        paths += [f"runs/{run['id']}/{part}" for part in ("trace", "feedback")]
        return [(await owner.get(f"/v1/{path}")).json() for path in paths]

    before, asked = await state(), len(model.requests)
    assert all(before)
    ids = [run["id"], run["pending"][0]["id"], before[3][0]["id"], "plans"]
    ids += [f"@acme:{id}" for id in ids]
    routes = [(m, r.path) for r in iter_route_contexts(site.app.routes) for m in r.methods or ()]
    closed = [(method, path) for method, path in routes if not OPEN.fullmatch(path)]
    assert len(closed) >= 21
    # What names an id comes first, while the other tenant has nothing of its own by that name.
    for method, path in sorted(closed, key=lambda route: "{" not in route[1]):
        for id in ids if "{" in path else ids[:1]:
            for user in ("ann", "@acme:ann"):
                url, body = re.sub(r"{.*?}", id, path), BODIES.get(path)
                options = {"params": {"user": user}, "json": body if method[0] == "P" else None}
                reply = await other.request(method, url, **options)
                assert "PRIVATE" not in reply.text, (method, url)
                assert reply.status_code < 500, (method, url)
                if "{" in path and path.startswith("/v1"):
                    assert reply.status_code == 404, (method, url)
        for stranger in strangers:
            assert (await stranger.request(method, url, **options)).status_code == 401, url
    assert (await state(), paid) == (before, [])
    assert model.requests[asked:]
    assert "PRIVATE" not in str([request.messages for request in model.requests[asked:]])


async def test_the_same_names_are_different_things_in_each_tenant(serve):
    keys, memory = [], Memory()

    def write(ctx: Context) -> str:
        keys.append(ctx.key)
        return "done"

    def reply(request):
        if len(request.messages) > 1:
            return "Done."
        return [call("write"), call("remember", fact=f"Works at {request.messages[0].text}.")]

    model = ScriptedModel(reply, repeat=True)
    site = await serve(Agent(model, tools=[write], memory=memory))
    clients = {"a": await site.client("a"), "b": await site.client("b")}
    for name, client in clients.items():
        client.headers["Idempotency-Key"] = "same"
        assert (await client.start(f"firm {name}", conversation="same"))["user"] is None
    assert len(set(keys)) == 2
    assert (await clients["a"].delete("/v1/memories")).status_code == 204
    assert (await clients["a"].get("/v1/memories")).json() == []
    [fact] = (await clients["b"].get("/v1/memories")).json()
    assert (fact["text"], "@" in fact["source"]) == ("Works at firm b.", False)
    assert await memory.facts() == []


async def test_the_operator_sees_all_runs_and_the_server_resumes_only_its_own(serve):
    site = await serve(Agent(ScriptedModel("Served.")))
    mine = Agent(ScriptedModel(lambda _: asyncio.sleep(99)), journal=site.journal)
    stream = mine.stream("From the library", run_id="mine")
    await anext(stream)
    await stream.aclose()
    client, operator = await site.client(), await site.client(None)
    run = await client.start(metadata={"command": {"files": "/"}})
    assert "command" not in (await site.journal.get(f"@acme:{run['id']}")).metadata
    await site.journal.fork(f"@acme:{run['id']}", at=1)
    await asyncio.sleep(1.2)  # a sweep
    listed = {one["id"]: one["status"] for one in (await operator.get("/v1/runs")).json()}
    assert listed.pop(f"@acme:{run['id']}") == "finished"
    assert [listed.pop("mine"), *listed.values()] == ["interrupted"] * 2
    for field in ("conversation", "user"):
        reply = await operator.post("/v1/runs", json={"prompt": "Hi", field: "@acme:x"})
        assert reply.status_code == 422


async def test_a_rate_limit_holds_for_all_of_a_tenants_keys_and_servers(serve, monkeypatch):
    clock = SimpleNamespace(time=lambda: 6015)
    monkeypatch.setattr(service, "time", clock)
    first, second = await serve(), await serve()
    await first.keys.allow("acme", Allowance(rate=3))
    clients = [await site.client() for site in (first, second)]
    replies = await asyncio.gather(*(client.get("/v1/runs") for client in clients * 3))
    assert sorted(reply.status_code for reply in replies) == [200] * 3 + [429] * 3
    assert {reply.headers.get("Retry-After") for reply in replies} == {None, "45"}
    assert (await (await first.client("other")).get("/v1/runs")).status_code == 200
    clock.time = lambda: 6060
    assert (await clients[0].get("/v1/runs")).status_code == 200


@pytest.mark.parametrize(("max_runs", "cap", "status"), [(99, 3, 429), (3, 99, 503)])
async def test_overload_is_refused_and_every_accepted_run_finishes(serve, max_runs, cap, status):
    go = asyncio.Event()
    site = await serve(Agent(ScriptedModel(lambda _: go.wait(), repeat=True)), max_runs=max_runs)
    await site.keys.allow("acme", Allowance(concurrency=cap))
    client, body = await site.client(), {"prompt": "Hi", "mode": "background"}
    replies = await asyncio.gather(*(client.post("/v1/runs", json=body) for _ in range(12)))
    assert sorted(reply.status_code for reply in replies) == [202] * 3 + [status] * 9
    assert all("Retry-After" in reply.headers for reply in replies if reply.is_error)
    go.set()
    for reply in filter(lambda reply: reply.is_success, replies):
        assert (await client.events(f"/v1/runs/{reply.json()['id']}/events"))[-1]["output"]
    assert len((await client.get("/v1/runs")).json()) == 3
    assert (await client.start())["status"] == "finished"


async def test_a_tenants_open_streams_are_capped_and_a_closed_one_frees_its_place(serve):
    site = await serve(Agent(ScriptedModel(lambda _: asyncio.sleep(99))))
    await site.keys.allow("acme", Allowance(rate=10**6, concurrency=1))
    client = await site.client()
    path = f"/v1/runs/{(await client.start(mode='background'))['id']}/events"

    def follow():
        return client.send(client.build_request("GET", path), stream=True)

    replies = [await follow() for _ in range(5)]
    assert [reply.status_code for reply in replies] == [200] * 4 + [429]
    await replies[0].aclose()
    while replies[-1].status_code == 429:
        await replies.pop().aclose()
        replies.append(await follow())
    for reply in replies:
        await reply.aclose()


async def test_a_budget_caps_all_of_a_tenants_users_together(serve):
    site = await serve(Agent(ScriptedModel("word " * 200, repeat=True, price=Price(0, 1000))))
    await site.journal.set_budget("@acme:", 1.0)
    client = await site.client()
    runs = [await client.start(user=f"user{n}") for n in range(5)]
    assert (runs[0]["status"], runs[-1]["pending"][0]["kind"]) == ("finished", "budget")
    assert 0.5 < sum(run["cost"] for run in runs) <= 1
    path = f"/v1/pending/{runs[-1]['pending'][0]['id']}"
    assert (await client.post(path, json={"decision": "approve"})).status_code == 422
    assert (await (await site.client("other")).start())["status"] == "finished"
    await site.journal.set_budget("@acme:", 9.0)
    assert (await client.post(f"/v1/runs/{runs[-1]['id']}/resume")).json()["status"] == "finished"


async def test_a_session_serves_only_its_own_site_and_ends_with_its_key(serve):
    site = await serve(Agent(ScriptedModel("Hi.", repeat=True)))
    link = await site.keys.link(key := await site.keys.create("acme"))
    browser = await site.client(key="")
    [session] = filter(None, await asyncio.gather(*(site.keys.sign_in(link) for _ in range(3))))
    browser.cookies["journeyman_session"] = session
    assert await site.keys.sign_in(link) is None
    for headers, status in [
        ({}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": site.url, "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": site.url}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
    ]:
        reply = await browser.post("/v1/runs", json={"prompt": "Hi"}, headers=headers)
        assert reply.status_code == status, headers
    await site.keys.revoke(key)
    assert (await browser.get("/v1/runs")).status_code == 401


async def test_a_sign_in_link_expires(serve, monkeypatch):
    keys = (await serve()).keys
    link, later = await keys.link(await keys.create("acme")), time.time() + 3601
    monkeypatch.setattr("journeyman.server.keys.time", SimpleNamespace(time=lambda: later))
    assert await keys.sign_in(link) is None
