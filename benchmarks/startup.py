"""How soon the command shows its help and the chat its prompt: python benchmarks/startup.py"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pexpect

RUNS = 15
FINANCE = str(Path(__file__).parent.parent / "examples/agents/finance/agent.yaml")
REMOTE = "--model", "openai:gpt-4.1-mini"  # no message is typed, so nothing is sent
CASES = [
    ("journeyman --help", ["--help"], pexpect.EOF, 150),
    ("chat prompt, remote model", ["chat", *REMOTE], "›", 500),
    ("chat prompt, remote model, agent file", ["chat", *REMOTE, "--agent", FINANCE], "›", 500),
]


def milliseconds(arguments: list[str], sign: object, home: str) -> float:
    command = str(Path(sys.executable).parent / "journeyman")
    env = {"JOURNEYMAN_HOME": home, "TERM": "xterm", "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    began = time.perf_counter()
    with pexpect.spawn(command, arguments, env=env, cwd=home, encoding="utf-8") as process:
        process.delayafterread = None
        process.expect(sign)
        return (time.perf_counter() - began) * 1000


with tempfile.TemporaryDirectory() as home:
    for name, arguments, sign, aim in CASES:
        milliseconds(arguments, sign, home)  # compiles the modules and makes the journal
        times = [milliseconds(arguments, sign, home) for _ in range(RUNS)]
        median, worst = statistics.median(times), max(times)
        print(f"{name}: median {median:.0f} ms, worst {worst:.0f} ms of {RUNS} (aim: {aim} ms)")
