import asyncio
import subprocess
import sys

import pytest

from journeyman import Agent
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Python, run_python


async def error_of(code, **limits):
    with pytest.raises(ToolError) as caught:
        await Python(**limits).run_python(code)
    return str(caught.value)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("2 ** 70", "1180591620717411303424"),
        ("print('a')\nprint('é', 2)\n[1, 'b']", "a\né 2\n[1, 'b']"),
        ("x = 0\r\nx", "0"),
        ("'text'", "text"),
        ("[f'{id}{max}' for id, max in [(1, 2)]], max(3, 4)", "(['12'], 4)"),
        ("# True for None in\nsum(input for input in [1, 2] if input)", "3"),
        ("import statistics\nstatistics.median([3, 1, 2])", "2"),
        ("from decimal import Decimal\nDecimal('0.1') * 3", "0.3"),
        ("import time, asyncio\ntime.sleep(0.01)\nawait asyncio.sleep(0.01)\n1", "1"),
        ("x = 1", "The program printed nothing, and its last line has no value."),
    ],
)
async def test_gives_what_was_printed_and_the_last_value(code, expected):
    assert await run_python(code) == expected


async def test_every_module_that_the_model_is_promised_imports():
    promised = run_python.spec.description.partition("can import ")[2].partition(", but")[0]
    assert await run_python(f"import {promised.replace(' and', ',')}\n1") == "1"


async def test_an_error_comes_with_its_line_and_the_output_so_far():
    text = await error_of("print('so far')\n1 / 0")
    assert "line 2" in text and "ZeroDivisionError" in text and text.endswith("so far")
    assert "SyntaxError" in await error_of("x = (1,")
    assert "NameError" in await error_of("unknown()")


async def test_nothing_lasts_between_calls():
    await run_python("x = 1")
    assert "NameError" in await error_of("x")


async def test_has_no_files_network_or_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_VALUE", "private")
    file = tmp_path / "note.txt"
    file.write_text("private")
    for code in [
        f"open({str(file)!r}).read()",
        f"open({str(file)!r}, 'w').write('x')",
        f"from pathlib import Path\nPath({str(file)!r}).unlink()",
        "import os\nos.environ['SOME_VALUE']",
        "import socket",
        "import subprocess",
    ]:
        assert "private" not in await error_of(code)
    assert file.read_text() == "private"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("while True:\n try:\n  while True: pass\n except BaseException: pass", "after 0.3 s"),
        ("import time\ntime.sleep(1e9)", "sleep for 0.3 s"),
    ],
)
async def test_an_endless_program_is_stopped(code, cause):
    assert cause in await error_of(code, seconds=0.3)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = []\nwhile True: x.append('a' * 100_000)", "256 MB"),
        ("10 ** 10 ** 10", "256 MB"),
        ("while True:\n try: print('a' * 100)\n except BaseException: pass", "200,000 characters"),
        ("'a' * 10 ** 7", "200,000 characters"),
        ("x = ['a' * 100] * 100\n[[x] * 100] * 10", "200,000 characters"),
        ("2 ** 20000", "too large to show"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('a' * 10 ** 6)", "ValueError"),
        ("#" * 200_001, "longer than"),
    ],
    ids=range(9),
)
async def test_a_hungry_program_gets_a_short_true_error(code, cause):
    text = await error_of(code)
    assert cause in text and len(text) < 4500
    assert await run_python("1") == "1"


async def test_a_value_too_deep_to_show_is_refused_or_marked():
    try:  # how deep `str` can go depends on the version of Python
        text = await run_python("x = []\nfor _ in range(50_000): x = [x]\nx")
    except ToolError as error:
        text = str(error)
    assert ("too large to show" in text or "<deeply nested>" in text) and len(text) < 4500


async def test_the_run_goes_on_after_a_stopped_program():
    model = ScriptedModel(call("run_python", code="while True: pass"), "It loops.")
    run = await Agent(model, tools=[Python(seconds=0.1)]).run("Go")
    assert run.output == "It loops."
    assert run.messages[2].error and "stopped after 0.1 s" in run.messages[2].text


async def test_many_programs_at_once_keep_their_own_output():
    texts = await asyncio.gather(*(run_python(f"print({n})") for n in range(50)))
    assert texts == [str(n) for n in range(50)]


async def test_cancelled_programs_free_their_workers():
    for _ in range(12):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(Python(seconds=600).run_python("while True: pass"), 0.03)
    assert await run_python("1") == "1"


def test_works_across_event_loops_and_exits_quietly():
    program = """
import asyncio
from journeyman import Agent
from journeyman.testing import ScriptedModel, call
from journeyman.tools import run_python
print(asyncio.run(run_python("1")), asyncio.run(run_python("2")))
agent = Agent(ScriptedModel(call("run_python", code="3"), "ok"), tools=[run_python])
print(agent.run_sync("Go").messages[2].text)
"""
    command = [sys.executable, "-Walways", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 2\n3\n", "")


def test_exiting_straight_after_a_program_does_not_abort():
    program = """
import asyncio, os
from journeyman.tools import run_python
if hasattr(os, "sched_setaffinity"):  # on one core, threads overtake each other most often
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
asyncio.run(run_python("print(1)"))
"""
    assert [subprocess.call([sys.executable, "-c", program]) for _ in range(6)] == [0] * 6


@pytest.mark.parametrize(
    "options", [{"seconds": 0}, {"memory_mb": "1"}, {"full": True}, {"folder": "work"}]
)
def test_unusable_options_are_refused(options):
    with pytest.raises(UsageError):
        Python(**options)


def test_full_python_is_refused_without_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs Linux with bubblewrap"):
        Python(full=True, folder=tmp_path / "work")
