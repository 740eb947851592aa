"""Does what a page of the manual says, block by block, in the current folder.

    python reader.py PAGE '{"words in the page": "what to type in their place"}'

docs/contributing.md has the rules.
"""

import ast
import asyncio
import base64
import contextlib
import inspect
import io
import json
import os
import re
import shlex
import subprocess
import sys
import time
import tomllib
import types
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
FILE_NAME = re.compile(r"# ([\w/.-]+\.(py|yaml))\n")
PENDING_ID = re.compile(r"(?:@\w+:)?\b[0-9a-f]{20}\.[0-9a-f]{8}\b")
ONLY_LOOKS = re.compile(r"((journeyman (show|runs)|cat)\b.*\n)+")
ONLY_CHECKED = re.compile(
    r"^(\w+=\S+ )*(?P<command>"
    r"(pip|make|docker) .*|(python (-m )?)?(benchmarks|tests/|docs/|\.ci/).*)$",
    re.MULTILINE,
)


def blocks(page):
    """Each code block with its language and line, and the output that is shown right after it."""
    found, before = [], None
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type == "fence" and token.info == "text" and before == "fence":
            found[-1].shown = token.content
        elif token.type in ("fence", "code_block"):
            block = {"language": token.info, "code": token.content, "line": token.map[0] + 1}
            found.append(types.SimpleNamespace(**block, shown=None))
        before = token.type
    return found


def fits(shown, output):
    """Spacing may differ, and "..." stands for anything."""
    pieces = [r"\s+".join(map(re.escape, piece.split())) for piece in shown.split("...")]
    return bool(re.fullmatch(".*".join(pieces), output.strip(), re.DOTALL))


def check(command):
    """The nearest test of a command that installs, deploys, or runs the suite or a benchmark."""
    match shlex.split(command, comments=True):
        case ["pip", "install", *wanted]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
            for one in wanted:
                assert not one.startswith("journeyman") or " @ " in one, "it is in no registry"
                for extras in re.findall(r"^(?:\.|journeyman)\[(.*?)]", one):
                    assert set(extras.split(",")) <= set(project["optional-dependencies"]), one
        case ["make", *targets]:
            subprocess.run(["make", "-n", *targets], cwd=ROOT, check=True, capture_output=True)
        case ["docker", "compose", "-f", file, *_]:
            return f"\"$SERVICES/compose/bin/docker-compose\" -f '{ROOT / file}' config --quiet"
        case ["python", "-m", module, *arguments]:
            path = module.replace(".", "/")
            script = f"{path}/__main__.py" if (ROOT / path).is_dir() else f"{path}.py"
            return check(shlex.join(["python", script, *arguments]))
        case ["python", script, *arguments] | [script, *arguments]:
            source = (ROOT / script).read_text("utf-8")
            if script.endswith(".py"):
                compile(source, script, "exec")
            else:
                assert os.access(ROOT / script, os.X_OK), f"{script} is not executable"
            for flag in (one.partition("=")[0] for one in arguments if one.startswith("--")):
                assert flag in source, f"{script} has no {flag}"
    return ":"


class Reader:
    def __init__(self, page, replacements):
        self.page, self.replacements = page, replacements
        self.loop = asyncio.Runner()
        self.module = sys.modules["page"] = types.ModuleType("page")
        self.terminal = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def read(self, block):
        for words, replacement in self.replacements.items():
            block.code = block.code.replace(words, replacement)
        named = FILE_NAME.match(block.code)
        path = Path(named[1] if named else f".line-{block.line}.{block.language}")
        path.write_text(block.code, "utf-8")
        run = getattr(self, f"run_{block.language}", None)
        assert run, f"Nothing runs a block of {block.language!r}."
        output = run(block, path)
        assert block.shown is None or fits(block.shown, output), f"Its output is:\n{output}"
        if ids := PENDING_ID.findall(output or ""):  # a person would copy them
            self.replacements |= {"PENDING_ID": ids[-1], "RUN_ID": ids[-1].partition(".")[0]}

    def run_python(self, block, path):
        source = "\n" * block.line + block.code
        code = compile(source, self.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if inspect.iscoroutine(result := eval(code, vars(self.module))):
                self.loop.run(result)
        return output.getvalue()

    def run_sh(self, block, path):
        script = ONLY_CHECKED.sub(lambda m: check(m["command"]), block.code.replace("\\\n", ""))
        path.write_text(re.sub(r"# exits with (\d+).*", r"&& exit 99 || [ $? = \1 ]", script))
        log, deadline = path.with_suffix(".out").resolve(), time.monotonic() + 60
        looks = ONLY_LOOKS.fullmatch(script)
        self.type(path, log)
        # A person waits for what runs in the background, and looks again.
        while block.shown and (looks or script.endswith("&\n")) and time.monotonic() < deadline:
            if fits(block.shown, log.read_text("utf-8")):
                break
            time.sleep(0.1)
            if looks:
                self.type(path, log)
        return log.read_text("utf-8")

    def type(self, script, log):
        """Run a script in the terminal. What it exports holds for the Python blocks too."""
        line = f". '{script.resolve()}' >'{log}' 2>&1 </dev/null; echo $(env -0 | base64)\n"
        self.terminal.stdin.write(line.encode())
        exported = base64.b64decode(self.terminal.stdout.readline()).decode()
        assert exported, f"It failed:\n{log.read_text('utf-8')}"
        os.environ.update(one.split("=", 1) for one in exported.split("\0")[:-1])

    def run_yaml(self, block, path):
        import yaml

        from journeyman import Agent
        from journeyman.evals import load_cases

        (load_cases if isinstance(yaml.safe_load(block.code), list) else Agent.from_file)(path)

    def run_json(self, block, path):
        from journeyman import Context
        from journeyman.tools import MCP

        if "mcpServers" not in (data := json.loads(block.code)):
            return self.run_yaml(block, path)
        for server in data["mcpServers"].values():
            client = MCP([server["command"], *server["args"]])
            assert self.loop.run(client.tools(Context(None))), "The server lists no tools."
            self.loop.run(client.close())
        return None

    def run_sql(self, block, path):
        import psycopg

        with psycopg.connect(os.environ["ADMIN_URL"], autocommit=True) as database:
            database.execute(block.code)


def main(page, replacements):
    import sitecustomize  # again, since Python only warns if it fails, and real models would run

    assert sitecustomize.SCRIPTS
    sys.path.insert(0, os.getcwd())
    reader = Reader(page, json.loads(replacements))
    for block in blocks(Path(page)):
        print(f"{page}:{block.line}", flush=True)
        reader.read(block)
    reader.loop.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
