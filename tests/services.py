"""PostgreSQL and Temporal, as processes on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SERVICES = Path(os.environ.get("SERVICES") or Path(__file__).parent.parent / ".services")
PASSWORD = "correct-horse-7"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """The first true value of a function."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.05)
    return value


def _succeeds(command):
    return not subprocess.run(command, capture_output=True).returncode


class Postgres:
    def __init__(self, fsync=False):
        self.programs = Path(os.environ.get("POSTGRES_BIN") or SERVICES / "postgres/bin")
        self.folder, self.port, self.fsync = tempfile.mkdtemp(), free_port(), fsync
        self.url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.options = {"user": user, "cwd": self.folder, "stdout": subprocess.DEVNULL}
        Path(self.folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(self.folder, user)

    def __enter__(self):
        init = [self.programs / "initdb", "-D", "data", "-U", "admin", "--pwfile", "password"]
        init += ["-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run(init, check=True, **self.options)
        self.start()
        return self

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        command = [self.programs / "postgres", "-D", "data", *address, "-k", ""]
        command += ["-c", f"fsync={self.fsync}", "-c", "max_connections=200"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self.options)
        until(lambda: _succeeds([self.programs / "pg_isready", *address]))

    def stop(self):
        """As in a crash: nothing is written, and the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def sql(self, statement, *values):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as db:
            cursor = db.execute(statement, values or None)
            return cursor.description and cursor.fetchall()

    def empty(self):
        self.sql("DROP SCHEMA IF EXISTS journeyman, journeyman_index CASCADE")
        return self.url

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Temporal:
    def __init__(self):
        self.program, self.port = SERVICES / "temporal/bin/temporal", free_port()
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        command = [self.program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self.port), "--disable-config-file", "--disable-config-env"]
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": tempfile.gettempdir()}
        self.process = subprocess.Popen(command, env=environment, **quiet)
        ready = [self.program, "operator", "namespace", "describe", "-n", "default"]
        until(lambda: _succeeds([*ready, "--address", self.address]))
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
