"""Times 1,000 scripted cases, each with a tool call, through the API and the command."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from journeyman import Agent
from journeyman.evals import evaluate_sync
from journeyman.testing import ScriptedModel, call
from journeyman.tools import calculator

CASES = int(sys.argv[1]) if __name__ == "__main__" and sys.argv[1:] else 1000


def script(request):
    first, *rest = request.messages
    return f"It is {rest[-1].text}." if rest else call("calculator", expression=first.text)


agent = Agent(ScriptedModel(script, repeat=True), tools=[calculator])

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        case = "- input: {0} * 7\n  expected_elements: [{1}]\n  tools_called: [calculator]\n"
        cases = Path(folder, "cases.yaml")
        cases.write_text("".join(case.format(n, n * 7) for n in range(CASES)))

        began = time.perf_counter()
        assert evaluate_sync(agent, cases).passed
        print(f"{CASES:,} cases, evaluate(): {time.perf_counter() - began:.2f} s")

        command = [sys.executable, "-m", "journeyman", "eval", cases, f"--agent={__file__}:agent"]
        command += [f"--output={folder}/report.{kind}" for kind in ("json", "xml", "html")]
        environment = os.environ | {"JOURNEYMAN_HOME": folder}
        began = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        print(f"{CASES:,} cases, the command, with a checkpoint and three reports: {seconds:.2f} s")
        print(f"  of which CPU: {sum(os.times()[2:4]):.2f} s")
