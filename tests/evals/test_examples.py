"""Each example's cases fit its application: scripted good answers pass them."""

import re

import pytest
from support import ROOT

from journeyman import Price
from journeyman.cli.options import load_agent
from journeyman.evals import evaluate_sync, load_cases
from journeyman.testing import ScriptedModel, call

FOLDER = ROOT / "examples/evals"
MOVED = {"title": "design review", "when": "Friday at 10:30", "participants": []}
DAYS = [
    {"date": f"2027-01-0{n}", "activities": [{"what": str(n), "outdoors": False, "euros": 5}]}
    for n in (4, 5)
]
FOUND = {"answer": "212 m", "sources": ["https://example.org/varn"]}
REFUND = call("get_order", order_id="A-117"), call("refund", order_id="A-117")
SCRIPTS = {
    "calendar_assistant": (1, [MOVED, "Moved."]),
    "research_assistant": (0, [call("web_search", query="Varn Tower"), FOUND]),
    "support_agent": (4, [*REFUND, {"answer": "Refunded.", "citations": []}]),
    "trip_planner": (0, [{"days": DAYS}]),
    "weather_adviser": (3, [call("forecast", place="Paris"), "Take an umbrella."]),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_good_run_passes(name, monkeypatch, tmp_path):
    number, script = SCRIPTS[name]
    lines = iter(script)

    def reply(request):
        if category := (request.output or {}).get("properties", {}).get("category"):
            return {"category": category["enum"][0], "confidence": 1}
        return next(lines)

    model = ScriptedModel(reply, repeat=True, price=Price(0, 0))
    monkeypatch.setattr("journeyman.agent.resolve", lambda _: model)
    monkeypatch.chdir(tmp_path)
    command = (FOLDER / f"{name}.yaml").read_text()
    spec = re.search("--agent (.*)", command)[1]
    agent = load_agent(None, str(ROOT / spec))
    report = evaluate_sync(agent, [load_cases(FOLDER / f"{name}.yaml")[number]])
    assert report.passed, report
    assert list(tmp_path.iterdir()) == []
