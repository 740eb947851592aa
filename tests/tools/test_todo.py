import subprocess
import sys

import pytest

from journeyman import Agent, Context
from journeyman.errors import ToolError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Todo

NOBODY = Context(None)


async def test_each_user_has_a_list_that_outlasts_the_agent():
    adds = [call("add_todo", text=text) for text in ("Milk", "milk ", "Tea\n- [ ] Gin", "Jam")]
    ends = [call("finish_todo", text="- [ ] MILK"), call("remove_todo", text="Jam")]
    await Agent(ScriptedModel(adds, ends, "Done."), tools=[Todo()]).run("Go", user="../ana")
    assert Todo().list_todos(Context(None, user="../ana")) == "- [x] Milk\n- [ ] Tea - [ ] Gin"
    assert Todo().list_todos(Context(None, user="bo")) == "The list is empty."


def test_a_list_written_by_hand_keeps_its_form(tmp_path):
    file = tmp_path / "todo.md"
    file.write_bytes("\ufeff# Home\r\n* [X] Bins\r\n  1. [] Bins \r\nA note".encode())
    Todo(file).finish_todo(NOBODY, "bins")
    Todo(file).add_todo(NOBODY, "Bins")
    expected = "\ufeff# Home\r\n* [X] Bins\r\n  1. [x] Bins \r\nA note\r\n- [ ] Bins\r\n"
    assert file.read_bytes().decode() == expected


def test_an_item_is_found_however_its_accents_and_spaces_were_saved(tmp_path):
    (file := tmp_path / "todo.md").write_text("- [\xa0] Cafe\u0301\xa0milk\n", "utf-8")
    Todo(file).finish_todo(NOBODY, "Caf\xe9 milk")
    assert file.read_text("utf-8") == "- [x] Cafe\u0301\xa0milk\n"


def test_a_part_of_a_text_removes_nothing(tmp_path):
    todo = Todo(tmp_path / "todo.md")
    todo.add_todo(NOBODY, "Call the bank")
    with pytest.raises(ToolError, match="See list_todos"):
        todo.remove_todo(NOBODY, "Call")
    assert todo.list_todos(NOBODY) == "- [ ] Call the bank"


WRITER = """
import sys, types
from journeyman import Context
from journeyman.tools import Todo, saving
saving.sys = types.SimpleNamespace(platform=sys.argv[1])
print(flush=True), input()
for number in range(30):
    Todo("todo.md").add_todo(Context(None), f"{sys.argv[2]} {number}")
"""


@pytest.mark.parametrize("platform", [sys.platform, "win32"])
def test_processes_that_write_at_once_lose_no_item(tmp_path, platform):
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITER, platform]
    writers = [subprocess.Popen([*command, name], **options) for name in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert len((tmp_path / "todo.md").read_text().splitlines()) == 60
