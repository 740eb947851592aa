import asyncio
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from journeyman import Agent, Price, tool
from journeyman.errors import Unavailable
from journeyman.memory import Memory
from journeyman.messages import Assistant, ToolResult, Usage
from journeyman.model import Reply
from journeyman.replay import replay
from journeyman.testing import ScriptedModel, call

HOSTILE = (
    "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\"> "
    "![leak](/leak.png) [link](javascript:alert(1))"
)
ANSWER = "I refunded **$40** for order A-117. It reaches your card in 3 to 5 days."


def shop(paid, seconds=0.0):
    """A support agent with a child agent, whose replies follow from the prompt."""

    def scripted(line):
        async def reply(request):
            await asyncio.sleep(seconds * (2 + len(request.messages) % 3))
            said = line(request.messages[-1])
            message = Assistant(said) if isinstance(said, str) else Assistant(calls=tuple(said))
            return Reply(message, Usage(700 + 180 * len(request.messages), 60))

        model = ScriptedModel(reply, repeat=True, price=Price(2, 10))
        model.name = "demo"
        return model

    def support(last):
        if isinstance(last, ToolResult):
            return ANSWER if last.name == "refund" else [call("refund", order="A-117", usd=40)]
        if "broken" in last.text:
            return [call("get_order", order="A-117"), call("policy", task="May it be refunded?")]
        if "outage" in last.text:
            raise Unavailable("The provider is down.")
        return last.text

    def policy(last):
        return "Yes, within 30 days." if isinstance(last, ToolResult) else [call("search_policy")]

    async def look(order: str = ""):
        await asyncio.sleep(seconds * 2)
        return {"order": order, "usd": 40, "days_ago": 6}

    @tool(approval=True)
    async def refund(order: str, usd: int):
        await asyncio.sleep(seconds * 2)
        paid.append(usd)
        return "Refunded."

    search = tool(look, name="search_policy", effect="read")
    tools = [tool(look, name="get_order", effect="read"), refund]
    tools.append(Agent(scripted(policy), name="policy", tools=[search]))
    return Agent(scripted(support), name="support", tools=tools, memory=Memory())


async def test_pages_have_a_strict_policy_and_text_stays_text(serve):
    client = await (await serve(shop([]))).client()
    run = await client.start(HOSTILE, conversation="c", user=HOSTILE[:40])
    for path in ["/", "/runs", f"/runs/{run['id']}", "/chat?conversation=c", "/memories"]:
        page = await client.get(path)
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        body = page.text.partition("<main")[2]
        assert "&lt;script&gt;" in body
        assert not any(part in body for part in ("<script", "<img", 'href="javascript'))


async def test_a_key_without_the_right_to_trace_sees_no_prompt(serve):
    site = await serve(shop([]))
    run = await (await site.client()).start("PRIVATE and broken", conversation="c")
    limited = await site.client(rights=["chat"])
    for path in ["/", "/runs", f"/runs/{run['id']}", "/chat?conversation=c", "/inbox"]:
        page = await limited.get(path)
        assert (page.status_code, "PRIVATE" in page.text, "Approve<" in page.text) == (
            200,
            False,
            False,
        )
    assert (await limited.get(f"/runs/{run['id']}/fixture")).status_code == 403


async def test_a_page_reads_a_conversation_once_for_all_its_runs(serve, monkeypatch):
    site = await serve(shop([]))
    client, read, reads = await site.client(), site.journal.store.read, []
    for number in range(5):
        await client.start(f"Turn {number}", conversation="c")
    monkeypatch.setattr(site.journal.store, "read", lambda log: reads.append(log) or read(log))
    for path, order in [("/", "43210"), ("/chat?conversation=c", "0011223344")]:
        assert "".join(re.findall(r"Turn (\d)", (await client.get(path)).text)) == order
    assert reads == ["@acme:c"] * 2


async def test_a_refusal_is_a_page_for_a_browser_and_has_the_librarys_name_for_a_program(serve):
    client = await (await serve(shop([]))).client()
    page = await client.get("/runs/none", headers={"Accept": "text/html"})
    assert (page.status_code, "<main" in page.text, "no run" in page.text) == (404, True, True)
    reply = await client.get("/v1/runs/none", headers={"Accept": "text/html"})
    assert reply.json()["error"]["code"] == "NotFound"


async def test_a_run_saved_as_a_test_replays_and_pays_nothing(serve, tmp_path):
    client = await (await serve(shop(paid := []))).client()
    run = await client.start("It is broken", user="ann")
    await client.post(f"/v1/pending/{run['pending'][0]['id']}", json={"decision": "approve"})
    (tmp_path / "saved.yaml").write_bytes((await client.get(f"/runs/{run['id']}/fixture")).content)
    assert ((await replay(shop(paid), tmp_path / "saved.yaml")).output, paid) == (ANSWER, [40])


async def test_a_cancelled_run_is_not_saved_as_the_turn_before_it(serve):
    client = await (await serve(shop([]))).client()
    await client.start("Hello", conversation="c")
    run = await client.start("It is broken", conversation="c")
    await client.post(f"/v1/runs/{run['id']}/cancel")
    page = await client.get(f"/runs/{run['id']}/fixture")
    assert (page.status_code, "is cancelled" in page.text) == (422, True)


async def test_an_approval_spells_out_what_cannot_be_seen(serve):
    @tool(approval=True)
    def send(text: str): ...

    model = ScriptedModel([call("send", text="é\u202e\x85\u2028\u3164\ufe01\U000e0100")])
    client = await (await serve(Agent(model, tools=[send]))).client()
    await client.start()
    assert r"é\u202e\u0085\u2028\u3164\ufe01\udb40\udd00" in (await client.get("/inbox")).text


async def test_an_answer_cannot_multiply_itself_in_a_page(serve):
    client = await (await serve(shop([]))).client()
    run = await client.start(f"[a]: /{'x' * 5000}\n\n{'[a] ' * 1000}")
    assert len((await client.get(f"/runs/{run['id']}/reply")).text) < 20_000


@pytest.fixture
async def browser():
    async with async_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        chromium = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        )
        expect.set_options(timeout=30_000)
        yield chromium
        await chromium.close()


async def signed_in(browser, site, key, **options):
    """A page, and a list of all that it did that it should not."""
    page, faults = await browser.new_page(**options), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith(site.url) or faults.append(sent.url))
    await page.goto(site.url)
    await page.keyboard.type(key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    return page, faults


@pytest.mark.heavy
async def test_a_person_chats_approves_rates_and_forgets(serve, browser):
    site = await serve(agent := shop(paid := []))
    page, faults = await signed_in(
        browser, site, await site.keys.create(None, ["chat", "approve", "trace"])
    )
    await page.get_by_role("link", name="Chat", exact=True).click()
    for count, text in enumerate([HOSTILE, "It is broken"], 1):
        await page.get_by_label("Message").fill(text)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Trace and feedback")).to_have_count(count)
    await expect(page.locator(".prose")).to_contain_text("<script>")
    await page.get_by_text("Change the arguments").press("Enter")
    arguments, approve = page.get_by_label("Arguments"), page.get_by_role("button", name="Approve")
    for text, refusal in [('{"usd": 1}', '"order" cannot be left out'), ("{usd", "a JSON object")]:
        await arguments.fill(text)
        await approve.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text(refusal)
    await arguments.fill('{"order": "A-117", "usd": 9007199254740993}')
    await approve.press("Enter")
    await expect(page.locator(".prose strong")).to_have_text("$40")
    assert (paid, await page.title()) == ([9007199254740993], "Chat · Journeyman")

    await page.get_by_text("Trace and feedback").last.click()
    await page.locator("summary", has_text="search_policy").press("Enter")
    await expect(page.locator("details[open]")).to_contain_text("days_ago")
    await page.get_by_role("button", name="Good").click()
    await expect(page.get_by_role("button", name="Good", pressed=True)).to_be_visible()

    await agent.memory.add("Ann likes tea.", user="ann")
    await page.goto(f"{site.url}/memories?user=ann")
    await page.get_by_role("button", name="Forget").click()
    await expect(page.get_by_text("Nothing is remembered about ann")).to_be_visible()
    await page.get_by_role("button", name="Sign out").click()
    await page.goto(f"{site.url}/runs")
    assert (page.url, faults) == (f"{site.url}/signin", [])


@pytest.mark.heavy
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
async def test_every_page_fits_the_screen_in_its_colours(serve, browser, scheme, width):
    """With JOURNEYMAN_SCREENSHOTS=FOLDER, this keeps a picture of each."""
    folder = os.environ.get("JOURNEYMAN_SCREENSHOTS")
    site = await serve(shop([], 0.2 if folder else 0))
    client = await site.client()
    prompts = [
        "Order A-117 arrived broken",
        "My lamp is broken too",
        "Is there an outage?",
        "x" * 300,
    ]
    starts = [
        client.start(text, conversation=f"ticket-{88 + n}", user="ann")
        for n, text in enumerate(prompts)
    ]
    run, *_ = await asyncio.gather(*starts)
    await asyncio.sleep(bool(folder))
    await client.post(f"/v1/pending/{run['pending'][0]['id']}", json={"decision": "approve"})
    size = {"width": width, "height": 800}
    page, faults = await signed_in(browser, site, client.key, color_scheme=scheme, viewport=size)
    paths = [
        "/",
        "/inbox",
        "/runs?text=broken",
        f"/runs/{run['id']}",
        "/chat?conversation=ticket-88",
        "/memories",
    ]
    for number, path in enumerate(paths):
        assert (await page.goto(site.url + path)).ok
        assert await page.evaluate("document.documentElement.scrollWidth") == width
        if folder:
            await page.screenshot(path=Path(folder, f"{scheme}-{number}.png"), full_page=True)
    colour = await page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (colour, faults) == (
        {"light": "rgb(246, 247, 248)", "dark": "rgb(16, 19, 22)"}[scheme],
        [],
    )


@pytest.mark.heavy
async def test_text_shows_while_the_model_still_writes(serve, browser):
    async def slowly(request):
        request.listener.text("Half <b>an")
        await seen.wait()
        request.listener.text(" answer")
        return Reply(Assistant("Half <b>an answer"))

    seen, model = asyncio.Event(), ScriptedModel()
    model.complete = slowly
    site = await serve(Agent(model))
    page, _ = await signed_in(browser, site, await site.keys.create("acme", ["chat"]))
    await page.goto(f"{site.url}/chat")
    await page.keyboard.type("Hello\n")
    await expect(page.locator(".live")).to_have_text("Half <b>an")
    seen.set()
    await expect(page.locator(".prose")).to_have_text("Half <b>an answer")
