import json
import os
import subprocess
import sys
import time

import pytest
from support import journeyman

from journeyman.errors import UsageError
from journeyman.knowledge import Knowledge


async def references(knowledge, query, **options):
    return sorted(passage.reference for passage in await knowledge.search(query, **options))


async def test_passages_know_their_place(folder):
    (folder / "stock.csv").write_text("item,count,source,team\nsaw,12,forged,x\nglue,3,,\n")
    (folder / "faq.jsonl").write_text('{"id": 7, "text": "Use the saw."}')
    knowledge = Knowledge()
    await knowledge.add(folder, metadata={"team": "shop"})
    [found] = await knowledge.search("holidays")
    assert (found.source, found.heading) == ("hr/leave.md", "Leave > Holidays")
    assert (found.path, found.metadata) == (str(folder / "hr/leave.md"), {"team": "shop"})
    assert await references(knowledge, "saw") == ["faq.jsonl#record=7", "stock.csv#row=2"]
    where = {"count": {">": 5}, "team": "shop", "source": "stock.csv"}
    assert await references(knowledge, "saw glue", where=where) == ["stock.csv#row=2"]


async def test_only_what_changed_is_embedded_again(folder, topics):
    knowledge = Knowledge(embedder=topics)
    assert (await knowledge.add(folder)).added == ["pets.txt", "hr/leave.md"]
    (folder / "pets.txt").touch()
    assert str(await knowledge.add(folder)) == "Files: 2 unchanged."
    topics.seen.clear()
    with (folder / "hr/leave.md").open("a") as file:
        file.write("## Cars\nBorrow one.")
    (folder / "pets.txt").unlink()
    (folder / "new.txt").write_text("Tea is free.")
    heard = []
    report = await knowledge.add(folder, progress=lambda *step: heard.append(step))
    assert (report.added, report.changed) == (["new.txt"], ["hr/leave.md"])
    assert report.removed == ["pets.txt"]
    assert topics.seen == ["new\nTea is free.", "leave > Leave > Cars\nBorrow one."]
    assert heard[-2:] == [("files", 2, 2), ("passages", 2, 2)]
    assert "pets.txt" not in await references(knowledge, "dog")
    topics.name = "newer"
    assert (await knowledge.add(folder)).embedded == 3


async def test_a_change_that_keeps_size_and_time_is_seen(folder):
    knowledge, file = Knowledge(), folder / "pets.txt"
    await knowledge.add(folder)
    before = file.stat()
    file.write_text(file.read_text().replace("dog", "cat"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await knowledge.add(folder)).changed == ["pets.txt"]


async def test_bad_files_are_named_each_time_and_the_rest_is_indexed(folder):
    (folder.parent / "outside.txt").write_text("password")
    (folder / "link.txt").symlink_to(folder.parent / "outside.txt")
    (folder / ".secrets.txt").write_text("password")
    (folder / "cut.pdf").write_bytes(b"%PDF-1.4")
    (folder / "photo.png").touch()
    (folder / "odd.json").write_text('{"id": "\\ud800", "\\udc00": 1e999, "text": "walrus"}')
    os.mkfifo(folder / "pipe.txt")
    with (folder / "huge.txt").open("w") as file:
        file.truncate(201 << 20)
    knowledge = Knowledge()
    for _ in range(2):
        report = await knowledge.add(folder)
        assert report.skipped == {
            "cut.pdf": "it is damaged, or not a PDF",
            "huge.txt": "it is larger than 200 MB; split it",
            "link.txt": "it links to a place outside the folder",
            "pipe.txt": "it is not a regular file",
        }
        assert report.ignored == ["photo.png"]
    found = await knowledge.search("dog password walrus")
    assert sorted(passage.source for passage in found) == ["odd.json", "pets.txt"]


async def test_a_linked_folder_is_not_entered(folder):
    (folder.parent / "outside").mkdir()
    (folder.parent / "outside/keys.txt").write_text("password")
    (folder / "out").symlink_to(folder.parent / "outside")
    (folder / "hr/loop").symlink_to(folder)
    report = await Knowledge().add(folder)
    assert report.added == ["pets.txt", "hr/leave.md"]
    assert report.skipped == {"out": "it links to a place outside the folder"}


async def test_a_name_as_macos_spells_it_is_the_name_that_people_type(tmp_path):
    (tmp_path / "cafe\u0301.txt").write_text("Open daily.")
    knowledge = Knowledge()
    await knowledge.add(tmp_path)
    assert await references(knowledge, "open", where={"source": "café.txt"}) == ["café.txt"]
    assert (await knowledge.add(tmp_path)).unchanged == ["café.txt"]


async def test_folders_are_kept_apart_and_a_missing_one_deletes_nothing(folder):
    knowledge, sibling = Knowledge(), folder.with_name("docs2")
    sibling.mkdir()
    (sibling / "dogs.txt").write_text("dog")
    await knowledge.add(sibling)
    await knowledge.add(folder)
    folder.rename(folder.with_name("moved"))
    with pytest.raises(UsageError, match="no file or folder"):
        await knowledge.add(folder)
    assert await references(knowledge, "dog") == ["dogs.txt", "pets.txt"]
    assert await knowledge.remove(folder) == 2
    assert await references(knowledge, "dog") == ["dogs.txt"]


async def test_indexing_goes_on_where_it_was_killed(tmp_path, topics):
    (folder := tmp_path / "docs").mkdir()
    for n in range(200):
        (folder / f"{n}.txt").write_text(f"dog {n}")
    code = """
import asyncio, pathlib, sys, time
from journeyman.index import Embedder
from journeyman.knowledge import Knowledge
class Stuck(Embedder):
    name, calls = "topics", 0
    async def embed(self, texts):
        if self.calls:
            pathlib.Path("stuck").touch()
            time.sleep(100)
        self.calls += 1
        return [[1, 0, 0, 0]] * len(texts)
asyncio.run(Knowledge("index.db", embedder=Stuck()).add("docs"))
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        while not (tmp_path / "stuck").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    knowledge = Knowledge(tmp_path / "index.db", embedder=topics)
    report = await knowledge.add(folder)
    assert (len(report.unchanged), report.embedded) == (200, 200 - 64)
    assert len(await knowledge.search("puppy", k=500)) == 200


@pytest.mark.heavy
def test_a_program_that_ends_while_it_embeds_ends_cleanly():
    code = """
import asyncio
from journeyman.index import LocalEmbedder
async def main(embedder):
    await embedder.embed(["first"])
    await asyncio.wait([asyncio.create_task(embedder.embed(["word " * 200] * 999))], timeout=0.2)
asyncio.run(main(LocalEmbedder()))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command_indexes_names_what_it_skips_and_forgets(folder):
    (folder / "bad\x1b[2J.docx").write_text("no")
    first = journeyman("index", folder)
    assert (first.returncode, first.stdout.splitlines()[0]) == (0, "Files: 2 added, 1 skipped.")
    assert "Skipped bad\\x1b[2J.docx: it is damaged" in first.stderr
    again = json.loads(journeyman("index", folder, "--json").stdout)
    assert again["unchanged"] == ["pets.txt", "hr/leave.md"]
    assert journeyman("index", folder, "--forget").stdout == "Files: 3 removed.\n"
    missing = journeyman("index", folder / "nowhere")
    assert (missing.returncode, "no file or folder" in missing.stderr) == (2, True)
    assert len(list((folder / again["index"]).parent.glob("*.db"))) == 1
