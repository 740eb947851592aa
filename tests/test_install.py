import os
import subprocess
import sys

import pytest
from support import ROOT, chat

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


def run(*command, **options):
    return subprocess.run([*map(str, command)], input="", capture_output=True, text=True, **options)


def test_the_command_works_outside_the_checkout_from_a_wheel_and_from_git(server, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, check=True)
    run(sys.executable, "-m", "venv", tmp_path / "venv", check=True)
    pip, command = (tmp_path / "venv/bin" / name for name in ("pip", "journeyman"))
    options = {"cwd": tmp_path, "env": {**os.environ, "JOURNEYMAN_HOME": str(tmp_path)}}
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        run(pip, "uninstall", "-y", "journeyman")
        run(pip, "install", "-c", ROOT / "constraints.txt", source, check=True)
        server.reply(chat(calls=[("calculator", {"expression": "6*7"})]), chat("It is 42."))
        done = run(command, "ask", "6*7?", "--model", "m", "--base-url", server.url, **options)
        assert (done.stdout, "← 42" in done.stderr) == ("It is 42.\n", True)
    notice, problem = run(command, "ask", "Hello", **options).stderr.splitlines()
    assert "--model" in notice and "pip install 'journeyman[local]'" in problem
    for extra, arguments in {"server": ["serve"], "mcp": ["mcp"], "cluster": ["worker"]}.items():
        assert "Traceback" not in run(command, *arguments, **options).stderr, extra
