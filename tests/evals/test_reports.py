import json
import re
import signal
import subprocess
import sys
import threading
from xml.etree import ElementTree

import pytest
from support import Response, chat, journeyman

from journeyman import Agent
from journeyman.errors import UsageError
from journeyman.evals import Case, evaluate
from journeyman.testing import ScriptedModel


async def outcome(*rows, **options):
    """Each row is a case, and each letter an attempt: y passes."""
    cases = [Case(input=f"Case {n}", equals="y") for n in range(len(rows))]
    agent = Agent(ScriptedModel(*"".join(rows)))
    return await evaluate(agent, cases, repeat=len(rows[0]), concurrency=1, **options)


async def test_the_interval_is_wilsons_and_repeats_that_agree_do_not_narrow_it():
    for rows in ["y" * 8 + "nn", ["y" * 8 + "nn"], ["yyy"] * 8 + ["nnn"] * 2]:
        score = (await outcome(*rows)).scores["agent"]
        assert (score.rate, round(score.low, 3), round(score.high, 3)) == (0.8, 0.49, 0.943)


async def test_all_of_k_is_the_share_of_cases_that_never_failed():
    report = await outcome("yyy", "yny", "yyy", "nny")
    assert (report.scores["agent"].rate, report.scores["agent"].always) == (0.75, 0.5)
    assert "✗ Case 3 (failed 2 of 3)" in str(report) and "All of 3" in str(report)


@pytest.mark.parametrize(
    ("before", "after", "regressions"),
    [
        ("yn", "ynn", []),
        ("yn", "ny", ["Case 0: 1 of 1, now 0 of 1"]),
        (["yyyyy"], ["yyyyn"], []),
        (["yyyyy"], ["yynnn"], ["Case 0: 5 of 5, now 2 of 5"]),
        (["yyyyy"] * 20, ["yyynn"] * 20, ["All cases: 100 of 100, now 60 of 100"]),
    ],
)
async def test_only_a_regression_fails_against_a_baseline(tmp_path, before, after, regressions):
    (await outcome(*before)).save(tmp_path / "old.json")
    report = await outcome(*after, baseline=tmp_path / "old.json")
    assert (report.regressions, report.passed) == (regressions, not regressions)


async def test_a_baseline_may_have_more_cases_but_not_only_others(tmp_path):
    (await outcome(*"yyy")).save(old := tmp_path / "old.json")
    assert (await outcome("y", baseline=old)).passed
    old.write_text(old.read_text().replace("Case", "Other"))
    with pytest.raises(UsageError, match="none of these cases"):
        await outcome("y", baseline=old)


async def test_text_stays_text_in_every_report():
    nasty = '"><script>alert(1)</script>]]>{{ 7*7 }}\x1b[2J\x00\u202e'
    case = Case(description=nasty, input=nasty, equals=nasty + "!")
    report = await evaluate({nasty: Agent(ScriptedModel(nasty))}, [case])
    for text in (str(report), report.html(), report.junit(), report.json()):
        assert not re.search("[\x1b\x00\u202e]", text) and "{{ 7*7 }}" in text
    assert "<script" not in report.html() and not re.search("src=|href=", report.html())
    failure = ElementTree.fromstring(report.junit()).find("testsuite/testcase/failure")
    assert failure.text.startswith('"><script>alert(1)</script>]]>')
    assert json.loads(report.json())["results"][0]["case"] == nasty


@pytest.fixture
def command(tmp_path, server):
    (tmp_path / "cases.csv").write_text("input,expected_elements,pattern\nOne,good,\nTwo,,oo\n")
    server.default = lambda request: chat(request.json["model"])
    return "eval", tmp_path / "cases.csv", "--base-url", server.url, "-j", "1"


def test_the_command_compares_models_and_saves_reports(command, tmp_path):
    outputs = [x for kind in ("json", "xml", "html") for x in ("-o", tmp_path / f"new/r.{kind}")]
    done = journeyman(*command, "-m", "good", "-m", "poor", *outputs)
    assert done.returncode == 1 and "4 of 4" in done.stderr
    assert '✗ One [poor]\n    expected_elements: the answer lacks "good"' in done.stdout
    assert re.search(r"good +2 of 2 +100%.*\npoor +1 of 2 +50%", done.stdout)
    suites = ElementTree.parse(tmp_path / "new/r.xml").getroot()
    assert [(x.get("name"), x.get("failures")) for x in suites] == [("good", "0"), ("poor", "1")]
    assert "<svg" in (tmp_path / "new/r.html").read_text()
    baseline = "--baseline", tmp_path / "new/r.json"
    assert journeyman(*command, "-m", "good", "-m", "poor", *baseline).returncode == 0
    assert journeyman("runs").stderr == "No runs.\n"


def test_the_command_compares_prompts(command, tmp_path, server):
    server.default = lambda request: chat(request.json["messages"][0]["content"])
    for word in ("good", "poor"):
        (tmp_path / word).write_text(word)
    prompts = "--instructions", "good", "--instructions", "poor"
    done = journeyman(*command, "-m", "m", *prompts, "--json", cwd=tmp_path)
    scores = json.loads(done.stdout)["scores"]
    assert {name: score["rate"] for name, score in scores.items()} == {"good": 1, "poor": 0.5}


def test_a_report_never_replaces_the_cases(tmp_path):
    (cases := tmp_path / "cases.json").write_text("[]")
    done = journeyman("eval", cases, "-o", cases)
    assert (done.returncode, cases.read_text()) == (2, "[]") and "would replace" in done.stderr


def test_the_command_resumes_after_ctrl_c(command, server):
    asked = threading.Event()
    server.reply(chat("good"), lambda request: asked.set() or Response(chunks=[60]))
    line = [sys.executable, "-m", "journeyman", *map(str, command), "-m", "good"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert "add --resume" in process.communicate()[1]
    assert journeyman(*command, "-m", "good", "--resume").returncode == 0
    assert [one.json["messages"][-1]["content"] for one in server.requests] == ["One", "Two", "Two"]
    assert "no unfinished evaluation" in journeyman(*command, "-m", "good", "--resume").stderr
