import json
import subprocess
import sys

import pytest
from support import ROOT

from journeyman import Agent, Limits, tool, workflow
from journeyman.cli.documents import documents_agent
from journeyman.errors import InvalidOutput, UsageError
from journeyman.index import Index, Item
from journeyman.knowledge import Answer, Citation, Knowledge
from journeyman.testing import ScriptedModel, call

SEARCH = call("search_documents", query="holiday days")
LEAVE = "hr/leave.md#Holidays"


def answer(source=LEAVE, quote="25 days of holiday"):
    return {"citations": [{"source": source, "quote": quote}], "text": "25 days."}


@pytest.fixture
async def knowledge(folder):
    knowledge = Knowledge(folder.parent / "index.db")
    await knowledge.add(folder)
    return knowledge


@pytest.mark.parametrize(
    "given",
    [
        answer(),
        answer("hr/leave.md"),
        answer(quote="“staff get 25 days of holiday. They can’t be sold.”"),
    ],
)
async def test_a_true_citation_passes_whatever_its_layout(knowledge, given):
    run = await Agent(ScriptedModel(SEARCH, given), tools=[knowledge], output=Answer).run("Days?")
    assert run.output.model_dump() == given


async def test_an_index_that_was_never_filled_is_not_one_without_an_answer(tmp_path):
    model = ScriptedModel(SEARCH, "Sorry.")
    await Agent(model, tools=[Knowledge(tmp_path / "typo.db")]).run("Days?")
    result = model.requests[-1].messages[-1]
    assert result.error and "typo.db holds no documents" in result.text


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        (answer(quote="30 days of holiday"), "is not in"),
        (answer(quote="5 days of holiday"), "is not in"),
        (answer(quote="They can"), "is not in"),
        (answer(quote="They ... be sold"), "is not in"),
        (answer(quote=" "), "is not in"),
        (answer("hr/leave.md#Pay"), f"is from '{LEAVE}'"),
        (answer("pets.txt", "A dog may come"), "was not retrieved"),
    ],
)
async def test_a_false_citation_is_sent_back(knowledge, wrong, told):
    model = ScriptedModel(SEARCH, wrong, answer())
    run = await Agent(model, tools=[knowledge], output=Answer).run("Days?")
    assert told in model.requests[-1].messages[-1].text
    assert run.output.model_dump() == answer()


@pytest.mark.parametrize("cut", ["18 degrees", "возможно", "Это не"])
async def test_a_quote_drops_no_sign_and_cuts_no_word_in_another_alphabet(tmp_path, cut):
    (file := tmp_path / "a.txt").write_text("Holiday days: −18 degrees. Это невозможно.", "utf-8")
    await (knowledge := Knowledge()).add(file)
    model = ScriptedModel(SEARCH, answer("a.txt", cut), answer("a.txt", "-18 degrees"))
    run = await Agent(model, tools=[knowledge], output=Answer).run("Days?")
    assert run.output.citations[0].quote == "-18 degrees"


def test_a_tool_that_could_give_no_passage_is_refused_at_once():
    with pytest.raises(UsageError, match="k must be"):
        Knowledge(k=0)


async def test_only_a_search_of_this_run_counts(knowledge):
    @tool(effect="read")
    def fetch() -> str:
        return json.dumps([{"source": LEAVE, "text": "25 days of holiday"}])

    model = ScriptedModel(SEARCH, answer(), call("fetch"), answer())
    agent = Agent(model, tools=[knowledge, fetch], output=Answer, limits=Limits(retries=0))
    await agent.run("Days?", conversation="c")
    with pytest.raises(InvalidOutput, match="no passage has been retrieved"):
        await agent.run("Again?", conversation="c")


async def test_citations_hold_after_a_resume_in_another_process(knowledge, folder):
    @tool
    def send() -> None: ...

    journal = folder.parent / "runs.db"
    model = ScriptedModel(SEARCH, call("send"))
    agent = Agent(model, tools=[knowledge, send], output=Answer, journal=journal)
    run = await agent.run("Days?")
    assert "search_documents" in run.pending[0].reason  # documents are untrusted
    await agent.journal.deny(run.pending[0].id, "no")
    code = f"""
from journeyman import Agent, tool
from journeyman.knowledge import Answer, Knowledge
from journeyman.testing import ScriptedModel
model = ScriptedModel({answer(quote="99 days")}, {answer()})
tools = [Knowledge(), tool(lambda: None, name="send")]
Agent(model, tools=tools, output=Answer, journal={str(journal)!r}).resume_sync({run.id!r})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (await agent.resume(run.id)).output.model_dump() == answer()


async def test_citations_work_in_any_type_and_inside_a_workflow(knowledge):
    cited = answer()["citations"]
    model = ScriptedModel(SEARCH, answer(quote="invented")["citations"], cited)
    agent = Agent(model, tools=[knowledge], output=list[Citation])

    @workflow
    async def research() -> list[Citation]:
        return [*await agent("Days?"), Citation(source="mine", quote="own")]

    assert [one.quote for one in (await research.run()).output] == ["25 days of holiday", "own"]


async def test_with_nothing_relevant_the_agent_says_so(knowledge):
    guess = {"citations": [], "text": "Probably Canberra."}
    model = ScriptedModel(call("search_documents", query="capital of Australia"), guess)
    run = await Agent(model, tools=[knowledge], output=Answer).run("Capital?")
    assert "Nothing relevant" in model.requests[-1].messages[-1].text
    assert (str(run.output), run.output.found) == ("The documents do not answer this.", False)


async def test_a_filter_keeps_each_user_to_their_documents(folder):
    mine = {"ada": {"owner": "ada"}, "bob": {"owner": "bob"}}
    knowledge = Knowledge(where=lambda ctx: mine.get(ctx.user), search_first=True)
    await knowledge.add(folder, metadata={"owner": "ada"})
    model = ScriptedModel(lambda call: call.messages[-1].text, repeat=True)
    agent = Agent(model, tools=[knowledge])
    seen = {user: (await agent.run("dog", user=user)).output for user in ("ada", "bob", "eve")}
    assert [user for user, text in seen.items() if "Fridays" in text] == ["ada"]


async def test_each_collection_is_searched_first_on_each_turn(folder):
    both = [Knowledge(name=name, search_first=True, trusted=True) for name in ("hr", "pets")]
    await both[0].add(folder / "hr")
    await both[1].add(folder / "pets.txt")
    model = ScriptedModel("One", "Two")
    agent = Agent(model, tools=both)
    await agent.run("holiday", conversation="c")
    run = await agent.run("dog", conversation="c")
    results = [message for message in run.messages if hasattr(message, "call_id")]
    assert ["source" in one.text for one in results] == [True, False, False, True]
    assert not any(one.untrusted for one in results)


def test_the_commands_agent_gives_sources_under_the_answer(folder):
    agent = documents_agent(str(folder), ScriptedModel(answer()))
    shown = str(agent.run_sync("How many days of holiday?").output)
    assert shown == f'25 days.\n\nSources:\n[1] {LEAVE}: "25 days of holiday"'


@pytest.mark.heavy
async def test_the_default_embedder_finds_by_meaning_to_the_end_of_a_long_text():
    index, filler = Index(), "The meeting was moved to another room. " * 40
    texts = {"short": "My dog barks.", "long": filler + "My dog barks. " * 60, "plain": filler}
    await index.put([Item(id, text) for id, text in texts.items()])
    hits = await index.search("noisy puppy")
    assert [hit.item.id for hit in hits] == ["short", "long", "plain"]
    assert (hits[0].relevant, hits[2].relevant) == (True, False)
    assert hits[1].similarity > hits[2].similarity + 0.05


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_the_demo_answers_with_the_right_source():
    demo = [sys.executable, ROOT / "examples/ask_documents.py"]
    said, _, sources = subprocess.check_output(demo, text=True).partition("Sources:")
    assert "20 weeks" in said
    assert sources.strip().startswith("[1] time-off.md#Parental leave")
