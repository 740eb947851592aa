"""What every store must do. The `journal` fixture runs each test on each of them."""

import asyncio
import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from journeyman import Journal
from journeyman import events as e
from journeyman.errors import Busy
from journeyman.messages import Media, User
from journeyman.store import Query


@pytest.fixture
def store(journal):
    return journal.store


def start(run, time=1.0, **fields):
    return e.RunStarted("agent", run=run, time=time, **fields)


END = e.RunFinished(None, run="r")


def say(run, text, time=1.0):
    return e.Prompted((User(text, (Media("image/png", b"\0\xff"),)),), run=run, time=time)


async def test_events_come_back_equal_and_in_order(store):
    events = [start("r"), say("r", "Grüße\0 🌏"), e.RunFinished(None, run="r")]
    assert not await store.append("log", events, after=0)
    assert list(await store.read("log")) == events
    assert list(await store.read("other")) == []


async def test_an_append_that_missed_events_adds_nothing_and_gets_them(store):
    await store.append("log", [start("r"), say("r", "a")], after=0)
    assert list(await store.append("log", [say("r", "b")], after=1)) == [say("r", "a")]
    assert len(await store.read("log")) == 2


async def test_a_claim_excludes_others_and_fences_the_last_driver(store):
    first = await store.claim("log")
    with pytest.raises(Busy):
        await store.claim("log")
    await store.append("log", [start("r"), END], after=0, epoch=first.epoch)
    second = await store.claim("log")
    assert second.epoch > first.epoch
    with pytest.raises(Busy):
        await store.append("log", [say("r", "late")], after=2, epoch=first.epoch)
    await store.release("log", first.epoch)
    with pytest.raises(Busy):
        await store.claim("log")


async def test_only_the_last_driver_is_spared_the_events_that_it_has(store):
    first = await store.claim("log")
    await store.append("log", [start("r"), END], after=0, epoch=first.epoch)
    await store.append("log", [say("r", "new")], after=2)
    second = await store.claim("log", first.epoch, 2)
    assert (second.start, list(second.events)) == (2, [say("r", "new")])
    await store.release("log", second.epoch)
    await store.delete({"log": math.inf})
    await store.append("log", [start("s"), say("s", "other")], after=0)
    assert (await store.claim("log", second.epoch, 2)).start == 0


async def test_a_run_id_is_taken_once_and_its_refusal_spoils_no_other_append(store):
    appends = [store.append(log, [start(run)], after=0) for log, run in ["ar", "br", "cs"]]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    refused = [isinstance(outcome, Busy) for outcome in outcomes]
    assert refused in ([False, True, False], [True, False, False])
    assert [not await store.read(log) for log in "abc"] == refused


async def test_runs_are_listed_filtered_and_searched(store):
    one = [start("1", 1, user="ann"), say("1", "STRASSE 100%"), e.RunFinished("", run="1")]
    await store.append("a", [*one, start("2", 2), say("2", "x")], after=0)
    claim = await store.claim("b")
    await store.append("b", [start("3", 3)], after=0, epoch=claim.epoch)

    async def ids(**query):
        return "".join(info.id for info in await store.runs(Query(**query)))

    assert [await ids(), await ids(limit=2), await ids(log="a"), await ids(user="ann")] == [
        "321",
        "32",
        "21",
        "1",
    ]
    assert [await ids(prefix=p, status="interrupted") for p in ("1", "2", "%")] == ["", "2", ""]
    assert [await ids(status=s) for s in ("finished", "interrupted", "running")] == [*"123"]
    assert [await ids(text=text) for text in ("straße", "%", "_", "messages")] == ["1", "1", "", ""]


@pytest.mark.parametrize("text", ['say "É"', "c:\\new", "a\nb\tc\x01\x7f", "😀 İ/\u2028"])
async def test_a_search_finds_text_that_json_escapes(store, text):
    await store.append("a", [start("1", 1), say("1", f"<{text.upper()}>")], after=0)
    await store.append("b", [start("2", 2), say("2", "other")], after=0)
    assert [info.id for info in await store.runs(Query(text=text))] == ["1"]


async def test_delete_spares_a_log_that_is_driven_or_newer(store):
    for log, time in [("old", 1), ("new", 9), ("driven", 1)]:
        await store.append(log, [start(log, time)], after=0)
    await store.claim("driven")
    assert await store.delete(dict.fromkeys(["old", "new", "driven", "none"], 5)) == ["old"]
    assert {info.id for info in await store.runs(Query())} == {"new", "driven"}


async def test_charges_never_pass_the_cap(store):
    await store.charge("ann", 1, 100, 0, math.inf)
    fits = await asyncio.gather(*(store.charge("ann", 5, 1, 5, 3) for _ in range(9)))
    assert (sum(fits), await store.spent("ann", 5), await store.spent("bob", 0)) == (3, 3, 0)


async def test_a_users_own_budget_beats_the_default(store):
    await store.set_budget("", (1, "day"))
    await store.set_budget("ann", (2, "week"))
    assert [await store.budget("ann"), await store.budget("bob")] == [(2, "week"), (1, "day")]
    await store.set_budget("", None)
    assert await store.budget("bob") is None


async def test_a_log_is_read_from_any_position(store):
    await store.append("log", events := [start("r"), say("r", "a")], after=0)
    assert [list(await store.read("log", n)) for n in (1, 2, 9)] == [events[1:], [], []]


async def test_a_tenants_runs_come_in_pages_even_if_they_started_together(store):
    for run in ("@a:1", "@a:B", "@a:b", "@ab:1", "a:1", "@a"):
        await store.append(run, [start(run)], after=0)
    first = await store.runs(Query(tenant="a", limit=2))
    rest = await store.runs(Query(tenant="a", before=(first[-1].started, first[-1].id)))
    assert [[info.id for info in page] for page in (first, rest)] == [["@a:b", "@a:B"], ["@a:1"]]


async def test_values_are_found_by_prefix_and_go_with_their_log(store):
    await store.append("log", [start("r")], after=0)
    for key, log in [("a/1", None), ("a/🌏", "log"), ("a/2", None), ("a0", None), ("a", None)]:
        await store.keep(key, b"old", log)
    await store.keep("a/1", b"\0new")
    await store.keep("a/2", None)
    assert await store.kept("a/") == {"a/1": b"\0new", "a/🌏": b"old"}
    assert await store.kept("%") == {}
    await store.delete({"log": math.inf})
    assert await store.kept("a/") == {"a/1": b"\0new"}


async def test_a_tally_loses_no_count_and_starts_anew_only_in_a_later_window(store):
    assert sorted(await asyncio.gather(*(store.tally("a", 5) for _ in range(3)))) == [1, 2, 3]
    assert [await store.tally(*one) for one in [("a", 4), ("b", 5), ("a", 6)]] == [4, 1, 1]


async def test_a_conversation_is_listed_by_its_last_run(store):
    await store.append("talk", [start("1", 1), start("2", 2)], after=0)
    await store.append("~3", [start("3", 3)], after=0)
    assert [info.id for info in await store.runs(Query(latest=True))] == ["2"]


async def test_a_run_is_active_until_it_ends_and_again_once_it_is_answered(store):
    await store.append("other", [start("@b:1")], after=0)
    answer, seen = e.Answered("p", "deny", "ann"), []
    story = [start(""), e.RunPaused(()), answer, e.RunFailed("", ""), answer, e.RunResumed()]
    for position, event in enumerate(story):
        await store.append("log", [replace(event, run="@a:1")], after=position)
        seen.append(len(await store.active("a")))
    assert seen == [1, 0, 1, 0, 0, 1]
    await store.delete({"log": math.inf})
    assert await store.active() == ["@b:1"]


STEPS = st.tuples(
    st.sampled_from(["claim", "release", "drive", "append", "delete"]),
    st.sampled_from("ab"),
    st.integers(0, 2),
)


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.heavy)])
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(STEPS, max_size=25))
def test_all_stores_answer_any_sequence_of_calls_alike(request, kind, steps):
    async def play(store):
        epochs, seen = {"a": [-1] * 3, "b": [-1] * 3}, []
        for number, (action, log, back) in enumerate(steps):
            events, epoch = [start(str(number))], epochs[log][-1 - back]
            after = max(len(await store.read(log)) - back // 2, 0)
            try:
                if action == "claim":
                    epochs[log].append((await store.claim(log)).epoch)
                elif action == "release":
                    await store.release(log, epoch)
                elif action == "delete":
                    seen.append(await store.delete({log: math.inf}))
                else:
                    fence = epoch if action == "drive" else None
                    seen.append(list(await store.append(log, events, after=after, epoch=fence)))
            except Busy:
                seen.append("busy")
        store.close()
        return seen, [list(await store.read(log)) for log in "ab"]

    with tempfile.TemporaryDirectory() as folder:
        url = kind == "postgres" and request.getfixturevalue("postgres_server").empty()
        on_disk = asyncio.run(play(Journal(url or Path(folder, "runs.db")).store))
    assert on_disk == asyncio.run(play(Journal().store))
