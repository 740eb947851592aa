"""Servers and workers as real processes, and the faults that they must outlast."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from services import free_port, until

from cluster.shop import PAYMENTS
from journeyman import Journal
from journeyman import events as e
from journeyman.server import Keys
from journeyman.server.keys import RIGHTS
from journeyman.threads import block_on

SHOP = Path(__file__).with_name("shop.py")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Cluster:
    def __init__(self, postgres, temporal, folder):
        self.postgres, self.temporal, self.folder = postgres, temporal, folder
        self.journal, self.processes = Journal(postgres.empty()), []
        self.key = block_on(Keys(self.journal).create(None, RIGHTS))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        self.journal.close()

    def _start(self, *arguments):
        command = [sys.executable, "-m", "journeyman", *arguments]
        command += ["--journal", self.postgres.url, "--temporal", self.temporal.address]
        command += [f"--agent={SHOP}:{name}" for name in ("payer", "talker", "asker", "learner")]
        own = {"SHOP_FOLDER": self.folder, "JOURNEYMAN_HOME": self.folder}
        environment = os.environ | own | {"JOURNEYMAN_EMBEDDER": "none"}
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        process.log = log
        self.processes.append(process)
        return process

    def worker(self, *options):
        return self._start("worker", *options)

    def server(self):
        process = self._start("serve", "--port", str(port := free_port()))
        process.url = f"http://127.0.0.1:{port}/v1"
        return process

    def wait_until_ready(self):
        for process in self.processes:
            until(lambda one=process: one.poll() is not None or " at " in one.log.read_text())
            assert process.poll() is None, process.log.read_text()

    def open(self, server, path, **body):
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        return _direct.open(urllib.request.Request(server.url + path, data, headers), timeout=60)

    def ask(self, server, path, **body):
        with self.open(server, path, **body) as response:
            return json.load(response)

    def writes(self):
        """How often each payment was made, by its run and number."""
        (ledger := self.folder / "ledger").touch()
        return Counter(tuple(line.split()) for line in ledger.read_text().splitlines())


def chaos(cluster, count, faults, seconds_between):
    """Start runs that write while each fault strikes in turn, and tell how they ended."""
    server, workers = cluster.server(), [cluster.worker() for _ in range(3)]
    cluster.wait_until_ready()
    began, frozen = time.monotonic(), {}

    def start(number):
        due = began + number * len(faults) * seconds_between / count
        time.sleep(max(due - time.monotonic(), 0))
        return cluster.ask(server, "/runs", agent="payer", prompt="Pay", mode="background")["id"]

    def pass_time(seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for worker in [one for one in frozen if frozen[one] < time.monotonic()]:
                worker.send_signal(signal.SIGCONT)
                del frozen[worker]
            time.sleep(0.1)

    with ThreadPoolExecutor(16) as clients:
        started = clients.map(start, range(count))
        for fault in faults:
            pass_time(seconds_between)
            victim = next(one for one in workers if one not in frozen)
            if fault == "kill":
                victim.kill()
                workers.remove(victim)
                workers.append(cluster.worker())
            elif fault == "freeze":  # for longer than its leases last
                victim.send_signal(signal.SIGSTOP)
                frozen[victim] = time.monotonic() + 12
            else:
                cluster.postgres.stop()
                cluster.postgres.start()
        ids = list(started)
    until(lambda: pass_time(0.5) or not (frozen or block_on(cluster.journal.store.active())), 90)
    pass_time(2)  # for a worker that has just woken to do its worst
    return _outcome([block_on(cluster.journal.get(id)) for id in ids], cluster.writes())


def _outcome(runs, writes):
    """A takeover counts from the last event of the old driver, which is before the fault."""
    finished = [run for run in runs if run.status == "finished"]
    pairs = [pair for run in runs for pair in itertools.pairwise(run.events)]
    return {
        "finished": len(finished),
        "unknown": sum([one.kind for one in run.pending] == ["unknown_outcome"] for run in runs),
        "writes": writes.total(),
        "repeated": writes.total() - len(writes),
        "missing": sum((r.id, str(n)) not in writes for r in finished for n in range(PAYMENTS)),
        "starts": [b.time - a.time for a, b in pairs if isinstance(a, e.Prompted)],
        "takeovers": [b.time - a.time for a, b in pairs if isinstance(b, e.RunResumed)],
    }
