import asyncio
import itertools
import subprocess
import sys

import pytest
from support import told

from journeyman import Agent, Limits, Settings, Tool, tool
from journeyman.index import Index
from journeyman.memory import Memory
from journeyman.testing import ScriptedModel, call

VERBS = [
    "create",
    "delete",
    "rename",
    "archive",
    "export",
    "share",
    "print",
    "sign",
    "copy",
    "lock",
]
THINGS = ["invoice", "ticket", "photo", "contract", "playlist", "recipe", "parcel", "survey"]
PAIRS = list(itertools.product(VERBS, THINGS))


def many(**options):
    def one(name, description):
        return Tool(lambda: f"{name} ran", name=name, description=description, **options)

    return [one(f"{verb}_{thing}", f"{verb.title()} the {thing}.") for verb, thing in PAIRS]


def shown(model, request=-1):
    return [spec.name for spec in model.requests[request].tools]


@pytest.mark.parametrize("most", [80, None])
async def test_up_to_the_threshold_every_tool_is_shown(most):
    model = ScriptedModel("ok")
    await Agent(model, tools=many(), limits=Limits(tools=most)).run("Sign the contract")
    assert shown(model) == [one.name for one in many()]


def test_an_agent_under_the_threshold_imports_no_search():
    code = (
        "import sys, journeyman, journeyman.testing as t, journeyman.memory as m; m.Scratchpad\n"
        "one = journeyman.tool(lambda: 1, name='one')\n"
        "journeyman.Agent(t.ScriptedModel('ok'), tools=[one]).run_sync('go')\n"
        "print([n for n in sys.modules if n.endswith(('.tool_search', 'journeyman.index'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_past_the_threshold_the_model_sees_a_search_tool_and_the_matches():
    model = ScriptedModel(call("sign_contract"), "ok")
    await Agent(model, tools=many()).run("Please sign my contracts")
    assert shown(model)[:2] == ["search_tools", "sign_contract"]
    assert len(shown(model)) == 1 + len(VERBS) + len(THINGS) - 1
    assert (told(model), shown(model, 0)) == (["sign_contract ran"], shown(model, 1))


async def test_a_search_adds_tools_at_the_end():
    model = ScriptedModel(call("search_tools", query="print a photo"), call("print_photo"), "ok")
    await Agent(model, tools=many()).run("Sign the contract")
    before = shown(model, 0)
    assert "print_photo" not in before
    assert shown(model, 1)[: len(before) + 1] == [*before, "print_photo"]
    assert told(model)[0].startswith("You can now call:\n- print_photo: Print the photo.\n")


@pytest.mark.parametrize("query", ["", "zebra", '" OR * NEAR('])
async def test_a_search_that_finds_nothing_says_so(query):
    model = ScriptedModel(call("search_tools", query=query), "ok")
    await Agent(model, tools=many()).run("Hello")
    assert (told(model), shown(model)) == (["No match. Try other words."], ["search_tools"])


async def test_a_tool_that_is_not_shown_can_be_called_and_then_shows():
    model = ScriptedModel(call("lock_parcel"), "ok")
    await Agent(model, tools=many()).run("Hello")
    assert (told(model), shown(model)) == (["lock_parcel ran"], ["search_tools", "lock_parcel"])


async def test_parameters_are_searched_and_the_request_may_follow_a_long_text():
    def convert(amount: float) -> str:
        """Change units.

        Args:
            amount: In furlongs.
        """

    model = ScriptedModel("ok")
    await Agent(model, tools=[*many(), convert]).run("Lorem ipsum. " * 1000 + "How many furlongs?")
    assert shown(model) == ["search_tools", "convert"]


async def test_a_resume_shows_the_same_tools(journal):
    first = ScriptedModel(call("search_tools", query="copy recipe"), call("copy_recipe"))
    run = await Agent(first, tools=many(approval=True), journal=journal).run("Sign the contract")
    await journal.approve(run.pending[0].id)
    second = ScriptedModel("ok")
    await Agent(second, tools=many(approval=True), journal=journal).resume(run.id)
    assert (shown(second), told(second)[-1]) == (shown(first), "copy_recipe ran")


async def test_turns_on_one_subject_leave_the_tools_as_they_are(journal):
    model = ScriptedModel("ok", repeat=True)
    agent = Agent(model, tools=many(), journal=journal)
    for prompt in ["Sign the contract", "Thanks!", "Which contract was it?", "Sign it again"]:
        await agent.run(prompt, conversation="c")
    assert [shown(model, n) for n in (1, 2, 3)] == [shown(model, 0)] * 3


@pytest.mark.parametrize("most", [0, 1, 6, 40])
async def test_a_long_conversation_stays_bounded_and_always_has_its_tool(most):
    model = ScriptedModel("ok", repeat=True)
    agent = Agent(model, tools=many(), limits=Limits(tools=most))
    for verb, thing in PAIRS[::3]:
        await agent.run(f"{verb} the {thing}", conversation="c")
        assert f"{verb}_{thing}" in shown(model)
        assert len(shown(model)) <= 1 + max(most, 1)


async def test_memory_a_forced_tool_and_paging_are_always_shown():
    big = tool(lambda: "x" * 50_000, name="big")
    model = ScriptedModel(call("big"), "ok", "ok")
    agent = Agent(
        model, tools=[*many(), big], memory=Memory(), settings=Settings(tool_choice="big")
    )
    await agent.run("Hello", conversation="c")
    await agent.run("Hello", conversation="c")
    always = ["search_tools", "big", "remember", "recall", "correct_fact", "forget_fact"]
    assert [shown(model, n) for n in range(3)] == [always, *[[*always, "read_result"]] * 2]


async def test_a_tool_of_the_users_may_be_named_search_tools():
    model = ScriptedModel(call("search_tools"), "ok")
    await Agent(model, tools=[*many(), tool(lambda: "mine", name="search_tools")]).run("Hello")
    assert (told(model), shown(model)) == (["mine"], ["search_tools_", "search_tools"])


async def test_the_index_is_built_once_for_each_set_of_tools(monkeypatch):
    class Changing:
        def __init__(self):
            self.extra = "feed_giraffe"

        async def tools(self, context):
            return [*many(), tool(lambda: "", name=self.extra)]

    builds, put = [], Index.put
    monkeypatch.setattr(Index, "put", lambda *given: builds.append(1) or put(*given))
    model, changing = ScriptedModel("ok", repeat=True), Changing()
    agent = Agent(model, tools=[changing])
    await asyncio.gather(*(agent.run("giraffe", conversation=str(n)) for n in range(10)))
    assert (len(builds), shown(model)) == (1, ["search_tools", "feed_giraffe"])
    changing.extra = "wash_giraffe"
    await agent.run("giraffe", conversation="0")
    assert (len(builds), shown(model)) == (2, ["search_tools", "wash_giraffe"])


@pytest.mark.heavy
async def test_with_embeddings_a_tool_is_found_by_meaning(monkeypatch):
    monkeypatch.setenv("JOURNEYMAN_EMBEDDER", "local")
    model = ScriptedModel("ok")
    await Agent(model, tools=many()).run("Get rid of that picture")
    assert "delete_photo" in shown(model)[:4]
