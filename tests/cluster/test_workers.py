"""Servers that hand their runs to workers."""

import json
import signal
import subprocess
from base64 import b64decode

import pytest
from services import Temporal, free_port, until
from support import journeyman

from cluster.rig import SHOP, Cluster, chaos
from journeyman.threads import block_on

heavy = pytest.mark.heavy


@pytest.fixture(scope="module")
def temporal():
    with Temporal() as running:
        yield running


@pytest.fixture(scope="class")
def cluster(postgres_server, temporal, tmp_path_factory):
    with Cluster(postgres_server, temporal, tmp_path_factory.mktemp("cluster")) as running:
        yield running


def texts(response):
    """The pieces of text in a stream of events."""
    name = None
    for line in response:
        field, _, value = line.decode().strip().partition(": ")
        name = value if field == "event" else name
        if field == "data" and name == "TextDelta":
            yield json.loads(value)["text"]


def read(pieces, length):
    text = ""
    while len(text) < length:
        text += next(pieces)
    return text


@heavy
class TestTwoServersAndAWorker:
    @pytest.fixture(scope="class")
    @staticmethod
    def servers(cluster):
        both = cluster.server(), cluster.server()
        cluster.worker("--drain", "0.5")
        cluster.wait_until_ready()
        return both

    def test_live_text_reaches_a_client_that_comes_late_to_another_server(self, cluster, servers):
        half = '🌏"\0' * 3000
        with cluster.open(servers[0], "/runs", agent="talker", prompt=half, mode="stream") as first:
            assert read(early := texts(first), len(half)) == half
            [run] = cluster.ask(servers[1], "/runs?status=running")
            with cluster.open(servers[1], f"/runs/{run['id']}/events") as second:
                assert read(late := texts(second), len(half)) == half
                (cluster.folder / "go").touch()
                assert ["".join(early), "".join(late)] == [" The end."] * 2
        (cluster.folder / "go").unlink()

    def test_an_approval_on_one_server_resumes_a_run_of_another(self, cluster, servers):
        run = cluster.ask(servers[0], "/runs", agent="asker", prompt="Pay")
        path = f"/pending/{run['pending'][0]['id']}"
        assert cluster.ask(servers[1], path, decision="approve")["output"] == "Done."
        assert cluster.writes()[run["id"], "0"] == 1

    def test_an_approval_of_which_temporal_never_heard_resumes_the_run(self, cluster, servers):
        run = cluster.ask(servers[0], "/runs", agent="asker", prompt="Pay")
        until(lambda: "WorkflowExecutionCompleted" in history(cluster, run["id"]))
        block_on(cluster.journal.approve(run["pending"][0]["id"]))
        until(lambda: cluster.ask(servers[0], f"/runs/{run['id']}")["status"] == "finished")
        assert cluster.writes()[run["id"], "0"] == 1

    def test_temporal_is_told_nothing_but_the_runs_id(self, cluster, servers):
        run = cluster.ask(servers[0], "/runs", agent="learner", prompt="I eat no meat")
        until(lambda: "WorkflowExecutionCompleted" in history(cluster, run["id"]))
        payloads = []
        told = history(cluster, run["id"], "--output", "json")
        json.loads(told, object_hook=lambda one: payloads.append(one.get("data")) or one)
        assert {b64decode(data) for data in payloads if data} == {f'"{run["id"]}"'.encode()}

    def test_a_workers_memories_are_in_the_database(self, cluster, servers):
        cluster.ask(servers[0], "/runs", agent="learner", prompt="I eat no meat", user="ada")
        [fact] = cluster.ask(servers[1], "/memories?user=ada")
        assert (fact["text"],) in cluster.postgres.sql("SELECT text FROM journeyman_index.items")

    def test_a_worker_that_is_told_to_stop_leaves_its_run_to_the_next(self, cluster, servers):
        with cluster.open(servers[0], "/runs", agent="talker", prompt="Hi.", mode="stream") as live:
            assert read(pieces := texts(live), 3) == "Hi."
            (worker := cluster.processes[-1]).send_signal(signal.SIGTERM)
            assert worker.wait() == 0
            assert "Traceback" not in worker.log.read_text()
            (cluster.folder / "go").touch()
            cluster.worker()
            assert "".join(pieces) == " The end."


def history(cluster, run_id, *options):
    command = [cluster.temporal.program, "workflow", "show", "--workflow-id", run_id, *options]
    command += ["--address", cluster.temporal.address]
    return subprocess.run(command, capture_output=True, text=True).stdout


@heavy
@pytest.mark.timeout(240)
def test_no_write_happens_twice_and_no_run_is_lost_whatever_fails(cluster):
    outcome = chaos(cluster, 30, ["freeze", "kill", "restart"], seconds_between=3)
    assert outcome["finished"] + outcome["unknown"] == 30
    assert (outcome["repeated"], outcome["missing"]) == (0, 0)
    assert outcome["takeovers"]


@heavy
@pytest.mark.parametrize(
    ("variables", "cause"),
    [({}, "Cannot reach Temporal at 127"), ({"TEMPORAL_API_KEY": "k"}, "goes only to")],
)
def test_a_worker_says_why_it_cannot_start(postgres_server, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = ["--journal", postgres_server.empty(), "--temporal", f"127.0.0.1:{free_port()}"]
    ended = journeyman("worker", "--agent", f"{SHOP}:payer", *options)
    assert (bool(ended.returncode), cause in ended.stderr) == (True, True)


def test_a_worker_refuses_a_journal_that_other_machines_cannot_reach():
    ended = journeyman(
        "worker", "--agent", f"{SHOP}:payer", "--temporal", f"127.0.0.1:{free_port()}"
    )
    assert (ended.returncode, "--journal postgresql://" in ended.stderr) == (2, True)
