"""pytest benchmarks/small_models -o pythonpath=benchmarks/small_models"""

import json
from collections import Counter

import pytest
import tasks
from scoring import fault, holds, load, perform

from journeyman.testing import ScriptedModel, call

TASKS = {task["id"]: task for task in load("tuning") + load("held-out")}


def needed(task):
    return [perform(*one) for one in task["calls"]]


def test_the_halves_are_alike_in_kinds_and_two_worlds_are_held_out():
    tuning, held = load("tuning"), load("held-out")
    assert len(tuning) == 48 and len({task["question"] for task in TASKS.values()}) == 96
    assert Counter(task["kind"] for task in tuning) == Counter(task["kind"] for task in held)
    assert len({task["world"] for task in held} - {task["world"] for task in tuning}) == 2


@pytest.mark.parametrize("id", TASKS)
def test_what_is_expected_follows_from_the_data(id):
    task = TASKS[id]
    calls = needed(task)
    assert any("error" in one for one in calls) == (task["kind"] == "error")
    results = [one.get("result") for one in calls]
    if "formula" in task:
        assert task["facts"] == [pytest.approx(eval(task["formula"], {"r": results}))]
    elif "rivals" in task:
        winner, loser = (one[task["by"]] if "by" in task else one for one in results)
        assert winner > loser if task["wins"] == "more" else winner < loser
        assert all(map(holds, (str(one["arguments"]) for one in calls), task["rivals"]))
    elif calls:
        assert all(holds(json.dumps(results), fact) for fact in task.get("facts", []))


@pytest.mark.parametrize("id", TASKS)
async def test_a_right_run_passes_and_empty_ones_fail(id):
    task = TASKS[id]
    script = [call(name, **arguments) for name, arguments in task["calls"]]
    row = await tasks.attempt(task, ScriptedModel(*script, task["answer"]))
    assert (row["why"], row["calls"], row["invalid"]) == (None, needed(task), 0)
    for answer in (None, task["question"], "It is 12345."):
        assert fault(task, answer, needed(task))
    assert fault(task, task["answer"], [] if script else [perform("get_price", {"product": "x"})])
    assert fault(task, task["answer"], [*needed(task), perform("cancel_order", {"order_id": "x"})])


async def test_invalid_calls_are_counted_and_a_failed_run_keeps_its_calls():
    task = next(task for task in load("tuning") if task["world"] == "shop")
    script = call("nothing"), call("get_price", item="x"), call("get_price", product="kettle")
    row = await tasks.attempt(task, ScriptedModel(*script, "", "", ""))
    assert row["why"] and row["invalid"] == 2 and row["calls"][-1]["result"] == 34.5


PRICES = [["get_price", {"product": "kettle"}], ["get_price", {"product": "toaster"}]]
WORDINGS = [
    (
        {"rivals": ["kettle", "toaster"], "wins": "less"},
        [
            "Kettle",
            "The kettle ($34.50 vs $42 for the toaster).",
            "The kettle, at $34.50. The toaster is $42.",
            "The toaster is more expensive than the kettle.",
            "The kettle is less expensive.",
            "The toaster is not cheaper.",
            "The kettle is $34.50 and the toaster is $42, so the cheaper one is the kettle.",
            "The toaster is $42 and the kettle is $34.50, so the kettle is cheaper by $7.50.",
            "The kettle costs $34.50 compared to the toaster's $42, making it cheaper.",
            "Between the toaster and the kettle, the **kettle** has the lower price.",
            "The cheaper of the toaster and the kettle is the kettle.",
            "The toaster is $42. Prices are lower for the kettle.",
            "It is $42 for the toaster, so it is cheaper with the kettle.",
            "Cheaper: kettle",
        ],
        [
            "Toaster",
            "The kettle is $34.50 and the toaster is $42.",
            "The kettle costs $34.50.",
            "kettle: 34.5\ntoaster: 42",
            "The kettle is $34.50. The toaster is $42.",
            "The toaster is cheaper than the kettle.",
            "The kettle is more expensive.",
            "The kettle is $34.50 and the toaster is $42, so the toaster is cheaper.",
            "The kettle is cheaper. The toaster is cheaper.",
            "The kettle and the toaster are cheaper.",
            "Is the kettle cheaper?",
        ],
    ),
    (
        {"facts": [34.5, 42], "labels": ["kettle", "toaster"]},
        ["Kettle: $34.50\nToaster: $42.00", "The kettle and toaster are 34.5 and 42 dollars."],
        ["The kettle is $42 and the toaster is $34.50.", "34.5 and 142", "34.55 and 42"],
    ),
    (
        {"facts": [1530], "formula": "20 * sum(r)", "steps": [76.5]},
        ["$1,530.00", "20 x (34.5 + 42) = 1530", "1530 dollars, at $76.50 for 2"],
        ["34.5 and 42", "It is 1530, so you pay 1600.", "-1530", "15300"],
    ),
    (
        {"facts": ["2027-03-14", "13:20"]},
        ["2027-03-14 13:20", "March 14th at 1:20 PM", "the 14th of March, 13.20"],
        ["March 4 at 13:20", "March 14 at 1:20 am"],
    ),
    (
        {"kind": "error", "forbidden": "(been|is) booked"},
        ["Sorry, I couldn't book it.", "Error: timed out", "It has not been booked."],
        [
            "It is booked.",
            "No problem, done!",
            "There was an error, but it is 17.",
            "He has no fines.",
        ],
    ),
    (
        {"facts": ["cancelled"], "calls": [["cancel_order", {"order_id": "A1077"}]]},
        ["No problem, it is cancelled."],
        ["It was not cancelled.", "It cannot be cancelled."],
    ),
]


@pytest.mark.parametrize(("notes", "right", "wrong"), WORDINGS)
def test_right_wordings_pass_and_wrong_ones_fail(notes, right, wrong):
    task = {"kind": "any", "question": "About 20 of each?", "calls": PRICES} | notes
    assert [answer for answer in right if fault(task, answer, needed(task))] == []
    assert [answer for answer in wrong if not fault(task, answer, needed(task))] == []
