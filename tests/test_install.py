import os
import subprocess
import sys
import tomllib
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, chat


def run(*command, **options):
    return subprocess.run([*map(str, command)], input="", capture_output=True, text=True, **options)


@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_the_core_install_is_under_25_packages(python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted, found = [(line, "") for line in project["dependencies"]], {("journeyman", "")}
    for line, extra in wanted:
        need = Requirement(line)
        facts = {"python_version": python, "python_full_version": f"{python}.0", "extra": extra}
        if not need.marker or need.marker.evaluate(facts):
            new = {(canonicalize_name(need.name), one) for one in ("", *need.extras)} - found
            wanted += [(line, one) for name, one in new for line in requires(name) or ()]
            found |= new
    names = {name for name, _ in found}
    assert "multidict" in names and len(names) < 25, sorted(names)


@pytest.mark.heavy
@pytest.mark.timeout(600)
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
    (tmp_path / "cases.yaml").write_text("input: Hi\nequals: Hi")
    (tmp_path / "typed.yaml").write_text("output: {type: integer}")
    hosted = "--model", "gpt-4o", "--base-url", server.url
    for extra, arguments in {
        "server": ["serve"],
        "mcp": ["mcp"],
        "cluster": ["worker", "--temporal", "unused"],
        "chat": ["chat"],
        "report": ["eval", "cases.yaml", "-o", "report.html"],
        "schema": ["ask", "Hi", "--agent", "typed.yaml"],
    }.items():
        [line] = run(command, *arguments, *hosted, **options).stderr.splitlines()
        assert line.endswith(f"pip install 'journeyman[{extra}]'")
    (tmp_path / "types_.py").write_text("Numbers = list[int]")
    (tmp_path / "capped.yaml").write_text("output: types_.py:Numbers\nlimits: {usd: 1}")
    server.reply(chat("[4, 2]"))
    done = run(command, "ask", "Hi", "--agent", "capped.yaml", *hosted, **options)
    assert done.stdout == "[4, 2]\n", done.stderr
