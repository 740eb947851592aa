import re
import shutil
import subprocess
import sys
import typing

import pytest
from support import ROOT

from journeyman import events as e

CHECKERS = {
    "mypy": ["mypy", "--strict"],
    "pyright": ["basedpyright", "--level", "error", "--pythonpath", sys.executable],
}


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", CHECKERS)
def test_a_users_program_has_exact_types_and_its_mistakes_are_found(checker, tmp_path):
    shutil.copy(ROOT / "tests/typed_program.py", program := tmp_path / "program.py")
    (tmp_path / "pyrightconfig.json").write_text('{"typeCheckingMode": "standard"}')
    command = [sys.executable, "-m", *CHECKERS[checker], program.name]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+)[:\d -]* error", report)}
    lines = enumerate(program.read_text().splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# refused")}, report


def test_the_type_of_a_streams_events_names_every_kind():
    named = {typing.get_origin(kind) or kind for kind in typing.get_args(e.Streamed)}
    kinds = {*e.Event.__subclasses__(), *e.Recorded.__subclasses__()}
    assert named == kinds - {e.Recorded, e.RunInterrupted}
