import os
import re
import signal

import pytest
from hypothesis import settings
from services import Postgres
from support import Server

from journeyman import Journal

IN_CI = bool(os.environ.get("CI"))
PROVIDER_VARIABLE = re.compile(
    r"(?i).*(_API_KEY|_KEY|_AUTH_TOKEN|_BASE_URL|_PROXY)|JOURNEYMAN_MODEL|HF_TOKEN"
    r"|(OPENAI|ANTHROPIC|AZURE_OPENAI|GOOGLE|GEMINI|OLLAMA|SEARXNG|SMTP|CALDAV|WIKIPEDIA|OTEL)_.*"
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in filter(PROVIDER_VARIABLE.fullmatch, list(os.environ)):
        del os.environ[name]


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not (IN_CI or os.environ.get("JOURNEYMAN_HEAVY_TESTS")):
        pytest.skip("needs a service or a large model; set JOURNEYMAN_HEAVY_TESTS=1")


def fail_if_skipped(report):
    if IN_CI and report.skipped:
        report.outcome, report.longrepr = "failed", f"A skip is a failure in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.fixture(autouse=True)
def own_home(request, tmp_path_factory, monkeypatch):
    """Heavy tests keep the real data folder, so that a model is converted only once."""
    if not request.node.get_closest_marker("heavy"):
        monkeypatch.setenv("JOURNEYMAN_HOME", str(tmp_path_factory.mktemp("home")))
        monkeypatch.setenv("JOURNEYMAN_EMBEDDER", "none")


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as running:
        yield running


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.heavy)])
def place(request, tmp_path, monkeypatch):
    """Each place for a journal, an index or memories in turn."""
    if request.param != "postgres":
        return tmp_path / "runs.db" if request.param == "sqlite" else None
    monkeypatch.setenv("JOURNEYMAN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JOURNEYMAN_EMBEDDER", "none")
    return request.getfixturevalue("postgres_server").empty()


@pytest.fixture
def journal(place):
    opened = Journal(place)
    yield opened
    opened.close()
