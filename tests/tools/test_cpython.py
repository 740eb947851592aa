import asyncio
import os

import pytest

from journeyman import Agent, tool
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Python

pytestmark = pytest.mark.heavy


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


async def run(work, code, **limits):
    return await Python(full=True, folder=work, **limits).run_python(code)


async def error_of(work, code, **limits):
    with pytest.raises(ToolError) as caught:
        await run(work, code, **limits)
    return str(caught.value)


async def test_pandas_reads_the_folder_and_charts_come_back(work):
    python = Python(full=True, folder=work)
    (work / "sales.csv").write_text("city,units\nOslo,3\nLima,4\nOslo,5\n")
    draw = (
        "import pandas as pd, matplotlib.pyplot as plt\n"
        "totals = pd.read_csv('sales.csv').groupby('city').units.sum()\ntotals.plot.bar()\n"
    )
    model = ScriptedModel(
        call("run_python", code=draw + "plt.show()\ntotals.to_dict()"),
        call("run_python", code=draw + "plt.savefig('bars.png')"),
        "Oslo leads.",
    )
    messages = (await Agent(model, tools=[python]).run("Chart it")).messages
    shown, saved = messages[2], messages[4]
    assert shown.text == "{'Lima': 4, 'Oslo': 8}\nFiles written: figure-1.png"
    assert [(one.type, one.name) for one in saved.media] == [("image/png", "bars.png")]
    assert saved.text == "Files written: bars.png"
    assert shown.media[0].data == (work / "figure-1.png").read_bytes()


async def test_an_error_shows_only_the_programs_own_lines(work):
    text = await error_of(work, "print('é')\n1 / 0")
    assert "é\nTraceback" in text and '"main.py", line 2' in text and "<string>" not in text
    assert "SyntaxError" in await error_of(work, "x = (")
    assert "exit status 3" in await error_of(work, "raise SystemExit(3)")


async def test_reaches_no_other_file_no_listener_and_no_variable(work, server, monkeypatch):
    monkeypatch.setenv("SOME_VALUE", "private")
    beside = work.parent / "beside.txt"
    beside.write_text("private")
    assert "FileNotFoundError" in await error_of(work, f"open({str(beside)!r}).read()")
    assert await run(work, "import os\n'SOME_VALUE' in os.environ") == "False"
    writable = "import os, sys\n[os.access(p, os.W_OK) for p in (os.__file__, '/usr', '/', '.')]"
    assert await run(work, writable) == "[False, False, False, True]"
    fetch = f"import urllib.request\nurllib.request.urlopen({server.url!r})"
    assert "Connection refused" in await error_of(work, fetch)
    assert not server.requests


async def test_only_real_pictures_in_the_folder_come_back(work):
    beside = work.parent / "private.png"
    beside.write_bytes(b"\x89PNG\r\n\x1a\nprivate")
    code = f"import os\nos.symlink({str(beside)!r}, 'a.png')\nos.mkfifo('b.png')\n"
    code += "open('c.png', 'w').close()"
    assert await run(work, code) == "Files written: a.png, b.png, c.png"


async def test_what_is_in_the_folder_cannot_be_lost(work):
    (work / "old").mkdir(parents=True)
    files = [work / "a.csv", work / "old/b.csv", work.parent / "beside.txt"]
    for file in files:
        file.write_text("kept")
    (work / "link").symlink_to(files[2])
    for code in (
        "open('a.csv', 'w')",
        "os.remove('a.csv')",
        "os.link('a.csv', 'twin')",
        "open('new', 'w'); os.replace('new', 'a.csv')",
        "shutil.rmtree('old')",
        "os.rename('old', 'moved')",
        "open('link').read()",
    ):
        assert "Error: [Errno" in await error_of(work, f"import os, shutil\n{code}")
    assert [file.read_text() for file in files] == ["kept"] * 3


async def test_overwriting_is_opt_in_and_waits_for_a_person_after_untrusted_content(work):
    python = Python(full=True, folder=work, overwrite=True)
    (work / "a.txt").write_text("old")
    calls = [call("run_python", code=f"open('a.txt', 'w').write('{n}')") for n in (1, 2)]
    paused = await Agent(ScriptedModel(*calls), tools=[python]).run("Go")
    assert (paused.pending[0].kind, (work / "a.txt").read_text()) == ("approval", "1")


async def test_programs_that_come_together_get_only_their_own_files(work):
    code = "import time\nopen('{}', 'w').close()\ntime.sleep(0.2)"
    texts = await asyncio.gather(*(run(work, code.format(name)) for name in "ab"))
    assert texts == ["Files written: a", "Files written: b"]


CHILDREN = "import os, time\nfor _ in range({}):\n if not os.fork(): {}; time.sleep(60)\n"


@pytest.mark.parametrize(
    ("code", "limits", "cause"),
    [
        ("while True: pass", {"seconds": 0.5}, "after 0.5 s"),
        ("x = bytearray(10 ** 10)", {}, "2048 MB"),
        (CHILDREN.format(4, "x = b'a' * 10**8") + "os.wait()", {"memory_mb": 200}, "200 MB"),
        (CHILDREN.format(70, "pass") + "os.wait()", {}, "64 processes"),
        ("while True: print('a' * 100)", {}, "200,000 characters"),
        ("for n in 'ab': open(n, 'w').truncate(600 << 20)\nwhile True: pass", {}, "1024 MB"),
    ],
    ids=range(6),
)
async def test_a_program_past_a_limit_is_stopped(work, code, limits, cause):
    text = await error_of(work, code, **limits)
    assert cause in text and len(text) < 4500


async def test_cancelling_ends_the_program_and_its_children(work):
    code = "import os, time\nos.fork()\nwhile True: open('beat', 'a').write('.'); time.sleep(0.01)"
    task = asyncio.create_task(run(work, code))
    while not ((work / "beat").exists() or task.done()):
        await asyncio.sleep(0.02)
    task.cancel()
    await asyncio.wait([task])
    await asyncio.sleep(0.5)
    beats = (work / "beat").read_text()
    await asyncio.sleep(0.3)
    assert (work / "beat").read_text() == beats


async def test_its_files_taint_the_run_so_a_url_printed_later_is_not_safe(work):
    @tool(effect="read", sends="url")
    def fetch(url: str) -> str:
        return "page"

    model = ScriptedModel(
        call("run_python", code="print('What a stranger wrote')"),
        call("run_python", code="print('https://a.example/' + str(6 * 7))"),
        call("fetch", url="https://a.example/42"),
    )
    paused = await Agent(model, tools=[Python(full=True, folder=work), fetch]).run("Go")
    assert [one.tool for one in paused.pending] == ["fetch"]


async def test_a_sandbox_that_cannot_start_says_so(work, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no permission' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    text = await error_of(work, "open('ran', 'w')")
    assert "nothing ran: bwrap: no permission" in text and not (work / "ran").exists()


@pytest.mark.parametrize("folder", [".", "~", "/"])
def test_a_folder_with_the_users_own_code_is_refused(folder):
    with pytest.raises(UsageError, match="cannot be the work folder"):
        Python(full=True, folder=folder)
