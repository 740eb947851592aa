import os

import pytest

from journeyman import Agent, Context
from journeyman.errors import ToolError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import Files


@pytest.fixture
def folder(tmp_path):
    texts = {"secret.txt": "token", "work2/a.txt": "token", "work/.env": "token"}
    texts |= {"work/.git/config": "token", "work/notes/a.md": "One\nSTRASSE and Straße\n"}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    links = {"out.txt": "../secret.txt", "up": "..", "env.txt": ".env", "loop": "loop"}
    for name, target in {**links, "new.txt": "../new.txt", "b.md": "notes/a.md"}.items():
        (tmp_path / "work" / name).symlink_to(target)
    os.mkfifo(tmp_path / "work/pipe")
    return tmp_path / "work"


@pytest.mark.parametrize(
    "path",
    [
        *("../secret.txt", "notes/../../secret.txt", "../work2/a.txt", "{}/secret.txt"),
        *("out.txt", "up/secret.txt", "new.txt", "loop/../out.txt", "loop/../up/secret.txt"),
        *(".env", ".git/config", "env.txt", "notes/../.env", "pipe", "a\0b", "x" * 300),
    ],
)
def test_nothing_outside_or_hidden_is_read_or_written(folder, path):
    files, path = Files(folder, writable=True), path.format(folder.parent)
    for attempt in (
        lambda: files.read_file(path),
        lambda: files.list_files(path),
        lambda: files.write_file(path, "x", overwrite=True),
        lambda: files.edit_file(path, "", "x"),
    ):
        with pytest.raises(ToolError):
            attempt()
    assert (folder.parent / "secret.txt").read_text() == (folder / ".env").read_text() == "token"
    assert not (folder.parent / "new.txt").exists()


def test_hidden_files_are_within_reach_only_on_request(folder):
    assert Files(folder).search_files("token") == "Nothing was found."
    assert ".env" not in Files(folder).list_files()
    found = Files(folder, hidden=True).search_files("token")
    assert found == ".env:1: token\nenv.txt:1: token\n.git/config:1: token"


def test_search_gives_places_and_says_what_it_left_out(folder):
    (folder / "old.txt").write_bytes("Straße".encode("cp1252"))
    (folder / "many.log").write_text("hit\n" * 500)
    files = Files(folder)
    assert files.search_files("straße", path="notes") == "notes/a.md:2: STRASSE and Straße"
    assert files.search_files(name="**/*.MD") == "b.md\nnotes/a.md"
    assert files.search_files(name="notes/**/*.md") == "notes/a.md"
    assert files.search_files("straße").endswith("not UTF-8 text: 1, such as old.txt.")
    assert files.search_files("hit").splitlines()[100].startswith("Only the first 100.")
    with pytest.raises(ToolError, match="save it as UTF-8"):
        files.read_file("old.txt")


def test_search_finds_accents_as_macos_saves_them(tmp_path):
    (tmp_path / "Cafe\u0301.md").write_text("Zoe\u0308", "utf-8")
    assert Files(tmp_path).search_files("zo\xeb", "caf\xe9*") == "Cafe\u0301.md:1: Zoe\u0308"


def test_a_file_is_replaced_only_when_that_is_asked_for(folder):
    files = Files(folder, writable=True)
    files.write_file("a/b/c.txt", "first")
    with pytest.raises(ToolError, match="exists"):
        files.write_file("a/b/c.txt", "second")
    with pytest.raises(ToolError, match="Cannot write"):
        files.write_file("a/b/c.txt/d", "second")
    assert files.read_file("a/b/c.txt") == "first"
    files.write_file("a/b/c.txt", "second", overwrite=True)
    assert (files.read_file("a/b/c.txt"), os.listdir(folder / "a/b")) == ("second", ["c.txt"])


def test_an_edit_keeps_line_ends_byte_order_mark_and_mode(folder):
    (file := folder / "w.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\naaa")
    file.chmod(0o750)
    files = Files(folder, writable=True)
    assert files.read_file("w.txt") == "one\ntwo\naaa"
    for old, message in [("aa", "more than once"), ("three", "not in")]:
        with pytest.raises(ToolError, match=message):
            files.edit_file("w.txt", old, "")
    files.edit_file("w.txt", "one\ntwo", "1\n2")
    files.edit_file("w.txt", "", "end\n")
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\naaa\r\nend\r\n"
    assert file.stat().st_mode & 0o777 == 0o750


async def test_writing_is_opt_in_and_waits_for_a_person_after_reading(folder):
    assert {tool.effect for tool in await Files(folder).tools(Context(None))} == {"read"}
    model = ScriptedModel(call("read_file", path="b.md"), call("write_file", path="c", text="x"))
    run = await Agent(model, tools=[Files(folder, writable=True)]).run("Go")
    assert (run.pending[0].tool, (folder / "c").exists()) == ("write_file", False)
