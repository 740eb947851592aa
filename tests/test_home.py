import pytest

from journeyman import Agent
from journeyman.testing import ScriptedModel


@pytest.mark.parametrize("folder", ["", " ", "data"])
def test_data_does_not_move_with_the_current_folder(monkeypatch, tmp_path, folder):
    monkeypatch.delenv("JOURNEYMAN_HOME")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("XDG_DATA_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, folder)
    assert Agent(ScriptedModel(), memory=True).memory.index.path.is_relative_to(tmp_path)
