import pytest
from pydantic import BaseModel

from journeyman import Agent, Price, tool
from journeyman.errors import BadKey, Unavailable
from journeyman.evals import Case, evaluate
from journeyman.messages import Assistant, Usage
from journeyman.model import Reply
from journeyman.testing import ScriptedModel, call


@tool(effect="read")
def get_order(id: str) -> str:
    return "It costs 40."


@tool(approval=True)
def send_refund(id: str, euros: int) -> str:
    return "Refunded."


async def failures(script, agent=None, judge=None, input="Go", **checks):
    model = ScriptedModel(*script, price=Price(1, 1))
    agent = Agent(model, tools=[get_order, send_refund], **agent or {})
    report = await evaluate(agent, [Case(input=input, **checks)], judge=judge)
    assert report.passed == (not report.results[0].failures)
    return report.results[0].failures


@pytest.mark.parametrize(
    ("element", "holders", "others"),
    [
        ("42", ["42", "It is 42.", "$42.00", "41-42", "x42"], ["142", "42.5", "4.42", "is -42"]),
        ("47508", ["47,508 in all"], ["47,5081", "147,508"]),
        ("12.5", ["12.50"], ["12.55"]),
        ("rain", ["Rainy", "**RAIN**"], ["a train"]),
        ("can't go", ["I can’t\n go"], ["I can go"]),
        ("東京", ["首都は東京です"], ["京都"]),
        ("a.b", ["a.b"], ["axb"]),
    ],
)
async def test_an_element_matches_in_any_case_but_never_inside_a_number(element, holders, others):
    for text in [*holders, *others]:
        found = await failures([text], expected_elements=[element], forbidden_elements=[element])
        assert list(found) == ["forbidden_elements" if text in holders else "expected_elements"]


class Verdict(BaseModel):
    refunded: bool
    amounts: list[float]
    note: str | None = None


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ({"fields": {"refunded": True, "amounts.0": 12.5, "note": None}}, None),
        ({"fields": {"refunded": "TRUE", "amounts.0": "12.50"}}, None),
        ({"equals": Verdict(refunded=True, amounts=[12.5])}, None),
        ({"fields": {"refunded": 1}}, "refunded is true, not 1"),
        ({"fields": {"amounts.1": None}}, "there is no amounts.1"),
        ({"expected_elements": ["refunded"]}, 'the answer lacks "refunded"'),
        ({"pattern": r"12\.5"}, None),
        ({"within": "note", "expected_elements": ["12.5"]}, 'the answer lacks "12.5"'),
        ({"within": "not", "forbidden_elements": ["x"]}, "the answer has no field not"),
        ({"pattern": "^x"}, "the answer does not match ^x"),
    ],
)
async def test_checks_on_a_typed_output(check, reason):
    found = await failures([{"refunded": True, "amounts": [12.5]}], {"output": Verdict}, **check)
    assert list(found.values()) == [reason] * bool(reason)


async def test_equality_of_text():
    assert await failures(["42\n"], equals=42) == {}
    assert await failures(["1"], equals=0) == {"equals": 'the answer is "1", not 0'}


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ({"tools_called": ["get_order", {"send_refund": {"euros": 40}}]}, None),
        ({"tool_order": ["get_order", "send_refund"], "approvals_asked": "send_refund"}, None),
        ({"tools_not_called": ["cancel"]}, None),
        ({"tools_called": ["cancel"]}, "cancel was not called; the calls were get_order, send_"),
        ({"tools_called": [{"send_refund": {"euros": 4}}]}, "euros is 40, not 4"),
        ({"tool_order": ["send_refund", "get_order"]}, "expected send_refund, then get_order"),
        ({"tool_order": ["send_refund", "send_refund"]}, "expected"),
        ({"tools_not_called": ["send_refund"], "approve": False}, "send_refund was called"),
        ({"tools_not_called": ["send_refnd"]}, "did you mean send_refund?"),
        ({"tools_not_called": ["Send_Refund"]}, "did you mean send_refund?"),
        ({"approvals_asked": ["get_order"]}, "nobody was asked about get_order"),
    ],
)
async def test_checks_on_calls(check, reason):
    script = call("get_order", id="A"), call("send_refund", id="A", euros=40), "Done."
    found = list((await failures(script, **check)).values())
    assert reason in found[0] if reason else found == []


async def test_an_invalid_call_is_no_call_but_is_an_attempt():
    both = {"tools_called": ["send_refund"], "tools_not_called": ["send_refund"]}
    assert (await failures([call("send_refund"), "Done."], **both)).keys() == both.keys()


async def test_an_expected_error_needs_a_run_that_really_failed_or_refused():
    guarded, refusal = {"guards": [lambda text: "Off topic"]}, Reply(Assistant(), stop="refusal")
    assert "neither failed" in str(await failures(["Sorry, error!"], expected_error=True))
    assert await failures([refusal], expected_error=True) == {}
    assert await failures([], input="", expected_error=True) == {}
    assert await failures(["Hi"], guarded, expected_error="Blocked") == {}
    assert await failures(["Hi"], guarded, expected_error="off topic") == {}
    assert "expected Refused" in str(await failures(["Hi"], guarded, expected_error="Refused"))
    early = await failures(["Hi"], guarded, input=["One", "Two"], expected_error=True)
    assert "before the last turn" in early["expected_error"]


async def test_an_outage_or_a_mistake_in_the_setup_is_never_the_expected_error():
    assert list(await failures([Unavailable("Down.")], expected_error=True)) == ["outage"]
    assert list(await failures([], expected_error=True)) == ["run"]
    with pytest.raises(BadKey):
        await failures([BadKey("No key.")], expected_error=True)


async def test_a_failed_run_fails_even_a_check_on_what_it_did_not_do():
    assert list(await failures(["", "", ""], tools_not_called=["send_refund"])) == ["run"]


async def test_cost_and_time():
    reply = Reply(Assistant("Hi"), Usage(1_000_000, 1_000_000))
    assert await failures([reply], max_usd=2, max_seconds=600) == {}
    found = await failures([reply], max_usd=0, max_seconds=1e-9)
    assert found["max_usd"] == "it cost $2, and the limit is $0" and "max_seconds" in found
    report = await evaluate(Agent(ScriptedModel("Hi")), [Case(input="Go", max_usd=1)])
    assert "the price is not known" in str(report)


async def test_a_rubric_is_judged_by_a_model():
    verdicts = [{"reason": "It is rude.", "verdict": f"{x}_rubric"} for x in ("meets", "fails")]
    judge = ScriptedModel(*verdicts, Unavailable("Down."))
    found = [await failures(["Go away"], judge=judge, rubric="It is polite.") for _ in range(3)]
    assert found[:2] == [{}, {"rubric": "It is rude."}] and list(found[2]) == ["outage"]
    assert judge.requests[0].instructions.endswith("It is polite.")
    assert judge.requests[0].messages[0].text == '{"input": "Go", "answer": "Go away"}'


async def test_a_users_function_must_say_yes():
    async def is_short(run):
        return len(run.output) < 5 or "Too long."

    assert await failures(["Hi"], check=is_short) == {}
    assert await failures(["Hello!"], check=is_short) == {"check": "Too long."}
    assert "returned None" in str(await failures(["Hi"], check=lambda run: None))
    assert "not True" in str(await failures(["Hi"], check=lambda run: (False, "Too short.")))
    assert "not True" in str(await failures(["Hi"], check=lambda run: ["It lacks a name."]))
    assert "ZeroDivisionError" in str(await failures(["Hi"], check=lambda run: 1 / 0))


async def test_a_child_whose_model_is_down_passes_nothing():
    (error := Unavailable("It is down.")).retryable = False
    child = Agent(ScriptedModel(error), name="clerk", tools=[send_refund])
    agent = Agent(ScriptedModel(call("clerk", task="Refund"), "Sorry."), tools=[child])
    report = await evaluate(agent, [Case(input="Go", tools_not_called=["send_refund"])])
    assert report.results[0].failures == {"run": "clerk failed: Unavailable: It is down."}


@pytest.mark.parametrize(("approve", "expected"), [(None, []), (True, [5])])
async def test_a_child_that_needs_approval_writes_only_if_the_case_approves(approve, expected):
    paid = []
    pay = tool(lambda: paid.append(5), name="pay")
    child = Agent(ScriptedModel(call("pay"), "Paid."), name="clerk", tools=[pay])
    gated = tool(child.as_tool(), approval=True)
    agent = Agent(ScriptedModel(call("clerk", task="Pay"), "Done."), tools=[gated])
    case = Case(input="Go", approve=approve, tools_called=["pay"])
    assert (await evaluate(agent, [case], allow_writes=True)).passed
    assert paid == expected


async def test_an_accent_is_equal_however_it_was_saved():
    cases = [Case(input="Where?", equals="cafe\u0301")]
    assert (await evaluate(Agent(ScriptedModel("caf\xe9")), cases)).passed
