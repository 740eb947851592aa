"""The manual's examples run, its links lead somewhere, and what it says of the code is current."""

import importlib
import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import click
import pytest
from manual.reader import ONLY_CHECKED, blocks, check
from markdown_it import MarkdownIt
from services import SERVICES, Postgres, Temporal, free_port
from support import ROOT

from journeyman.cli import main

DOCS, READER = ROOT / "docs", ROOT / "tests/manual/reader.py"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
NEED_SERVICES = {"cluster.md", "mcp.md", "sandbox.md", "tools-office.md"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def follow(page, folder, replacements=None, **variables):
    """The exit status and the output of a reader who follows the page in an empty folder."""
    port, mcp_port = free_port(), free_port()
    replacements = {
        "journeyman serve": f"journeyman serve --port {port}",
        "localhost:8000": f"127.0.0.1:{port}",
        "8765": str(mcp_port),
        **(replacements or {}),
    }
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST")},
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(READER.parent),
        "JOURNEYMAN_HOME": str(folder / ".home"),
        "JOURNEYMAN_EMBEDDER": "none",
        "HF_HUB_OFFLINE": "1",
        "CURL_HOME": str(folder),
        "SERVICES": str(SERVICES),
        **variables,
    }
    command = [sys.executable, READER, page, json.dumps(replacements)]
    with open(folder / ".log", "w") as log:
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        with subprocess.Popen(command, start_new_session=True, **options) as reader:
            try:
                reader.wait()
            finally:
                with suppress(ProcessLookupError):  # with the servers that the page left running
                    os.killpg(reader.pid, signal.SIGKILL)
    return reader.returncode, (folder / ".log").read_text("utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.name not in NEED_SERVICES],
    ids=lambda page: page.name,
)
def test_every_block_runs(page, tmp_path):
    status, output = follow(page, tmp_path)
    assert status == 0, output


@pytest.mark.heavy
@pytest.mark.parametrize("name", sorted(NEED_SERVICES))
def test_every_block_runs_with_real_services(name, tmp_path, request):
    files = SERVICES / "mcp/node_modules/.bin/mcp-server-filesystem"
    real, variables = {"npx -y @modelcontextprotocol/server-filesystem": str(files)}, {}
    text = (DOCS / name).read_text("utf-8")
    if "postgresql://" in text:
        postgres = Postgres().__enter__()
        request.addfinalizer(postgres.__exit__)
        real["postgresql://journeyman@db.internal/journeyman"] = postgres.url
        real["db.internal/shop"] = f"127.0.0.1:{postgres.port}/postgres"
        variables["ADMIN_URL"] = postgres.url
    if "temporal.internal" in text:
        temporal = Temporal().__enter__()
        request.addfinalizer(temporal.__exit__)
        real["temporal.internal:7233"] = temporal.address
    status, output = follow(DOCS / name, tmp_path, real, **variables)
    assert status == 0, output


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nimport asyncio\nawait asyncio.sleep(0)\n1 / 0\n```", "ZeroDivisionError"),
        ("```python\nprint(41)\n```\n```text\n42\n```", "Its output is:\n41"),
        ("```sh\nfalse | cat\necho on\n```", "It failed"),
        ("```sh\ntrue  # exits with 3\n```", "It failed"),
        ("```sh\npip install '.[everything]'\n```", "everything"),
        ("```yaml\ninstruction: Be brief.\n```", "Did you mean instructions"),
        ("```toml\na = 1\n```", "Nothing runs"),
    ],
)
def test_a_wrong_block_is_caught(text, complaint, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    status, output = follow(page, tmp_path)
    assert status == 1 and complaint in output, output


def inline(page):
    tokens = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [child for token in tokens for child in token.children or ()]


def anchors(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


def links(page):
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline(page)]
    for target in filter(None, targets):
        if "://" not in target:
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


@each_page
def test_commands_in_the_text_exist(page):
    for code in (token.content for token in inline(page) if token.type == "code_inline"):
        if code.startswith("journeyman "):
            command, words = main, shlex.split(code)[1:]
            while isinstance(command, click.Group) and words and words[0].isalpha():
                if (word := words.pop(0)).islower():
                    command = command.get_command(None, word)
                    assert command, code
            flags = {flag for one in command.params for flag in one.opts} | {"--help"}
            assert {word for word in words if word.startswith("--")} <= flags, code
        elif (found := ONLY_CHECKED.match(code)) and code.startswith(("python ", "pip ", "make ")):
            check(found["command"])


def test_the_readme_has_the_measured_ratios():
    measured = (DOCS / "performance.md").read_text("utf-8")
    rows = [r"(?m)^`short`.*?\*\*([\d.]+)x\*\*"]
    rows += [rf"(?m)^\| `{name}`.*?([\d.]+)x \|" for name in ("long", "concurrent")]
    ratios = [re.search(row, measured)[1] for row in rows]
    assert re.findall(r"([\d.]+) times", PAGES[0].read_text("utf-8"))[:3] == ratios


def test_the_architecture_names_files_that_exist():
    table = (DOCS / "architecture.md").read_text("utf-8").partition("## The source")[2]
    names = re.findall(r"`(\w+(?:\.py|/))`", table)
    assert names and [one for one in names if not (ROOT / "src/journeyman" / one).exists()] == []


def test_the_reference_is_current():
    for name, text in runpy.run_path(str(DOCS / "make_reference.py"))["pages"]().items():
        assert (DOCS / name).read_text("utf-8") == text, "Run: python docs/make_reference.py"


def stated_limits():
    """Each constant that a row of the page names in a comment, with the row's text."""
    rows = re.findall(r"(?m)^(.*)<!-- (.*) -->", (DOCS / "limits.md").read_text("utf-8"))
    return [(name, text) for text, names in rows for name in names.split()]


def test_each_stated_limit_is_the_constant_in_the_source():
    scales = {"MB": (10**6, 2**20), "GB": (2**30,), "million": (10**6,), "minutes": (60,)}
    scales |= {"hour": (3600,), "days": (1, 86400)}
    wrong = []
    for name, text in stated_limits():
        module, _, constant = f"journeyman.{name}".rpartition(".")
        value = None
        with suppress(ImportError, AttributeError):
            value = getattr(importlib.import_module(module), constant)
        stated = [
            int(number.replace(",", "")) * scale
            for number, unit in re.findall(r"(\d[\d,]*) ?(\w*)", text)
            for scale in scales.get(unit, (1,))
        ]
        if value not in stated:
            wrong.append(f"{name} is {value}")
    assert wrong == []


def test_every_limit_in_the_source_is_stated():
    source, constants = ROOT / "src/journeyman", set()
    for file in source.rglob("*.py"):
        module = ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
        if not module.startswith(("models.local", "models.small")):  # their own pages have theirs
            for line in re.findall(
                r"(?m)^[A-Z_, ]*\bMAX_[A-Z_, ]+(?= = )", file.read_text("utf-8")
            ):
                constants |= {f"{module}.{name}" for name in re.findall(r"\bMAX_\w+", line)}
    assert constants - {name for name, _ in stated_limits()} == set()
