"""Documents, knowledge and memory"""

import csv
import io
import json
import random
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
from knowledge.test_documents import docx, pdf, xlsx

from benchmarks import ROOT, serving
from benchmarks.timing import Unavailable, case, lasting
from benchmarks.workloads import rows, scripted
from journeyman import Agent, documents
from journeyman.index import Embedder, LocalEmbedder
from journeyman.knowledge import Answer, Knowledge
from journeyman.memory import Memory

SECTIONS, NEEDLE = 20, "The lathe in Zanzibar is serviced in May."


@cache
def texts(pattern):
    if not (files := sorted((ROOT.parent / "shared/retrieval").glob(pattern))):
        raise Unavailable("it needs ../shared/retrieval")
    return [json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()]


@cache
def paragraphs(n):
    """Shuffled sentences of real text, so that each word is as common as it really is."""
    sentences = [s for text in texts("corpus*") for s in text.split(". ") if len(s) < 240]
    sentences = [one for one in sentences if one.isascii() and not set(one) & set("<>&()\\\n")]
    pick = random.Random(1).choices
    return [". ".join(pick(sentences, k=4)) + "." for _ in range(n - 1)] + [NEEDLE]


def table(n):
    writer = csv.DictWriter(text := io.StringIO(), list(rows(1)[0]))
    writer.writeheader()
    writer.writerows([*rows(n - 1), {"id": n, "note": NEEDLE}])
    return text.getvalue().encode()


def sheet(n):
    lines = enumerate(csv.reader(table(n).decode().splitlines()), 1)
    return xlsx(**{f"{c}{k}": v for k, line in lines for c, v in zip("ABEF", line, strict=True)})


def marked(form, n):
    return "".join(form.format(k, text) for k, text in enumerate(paragraphs(n))).encode()


def bare_pdf(data):
    import pypdfium2

    with pypdfium2.PdfDocument(data) as document:
        return [page.get_textpage().get_text_range() for page in document]


def bare_workbook(data):
    from python_calamine import CalamineWorkbook

    return CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0).to_python()


def bare_word(data):
    import mammoth

    return mammoth.convert_to_html(io.BytesIO(data))


def bare_html(data):
    import lxml.html

    return lxml.html.fromstring(data).text_content()


async def reads(suffix, make, floor, trial, n):
    data = make(n)
    await trial.time(
        partial(documents.read, data, suffix), True, read=lambda r: NEEDLE in r[-1].text
    )
    if floor:
        await trial.floor(floor[0], partial(floor[1], data))


for suffix, unit, size, make, floor in [
    (".md", "sections", 1000, partial(marked, "# Part {}\n\n{}\n\n"), None),
    (".txt", "paragraphs", 1000, partial(marked, "{}. {}\n\n"), None),
    (".html", "sections", 200, partial(marked, "<h2>Part {}</h2><p>{}</p>"), ("lxml", bare_html)),
    (
        ".docx",
        "paragraphs",
        200,
        lambda n: docx(*(("Normal", p) for p in paragraphs(n))),
        ("mammoth", bare_word),
    ),
    (".pdf", "pages", 100, lambda n: pdf(*paragraphs(n)), ("PDFium", bare_pdf)),
    (
        ".csv",
        "rows",
        2000,
        table,
        ("csv", lambda data: list(csv.DictReader(io.StringIO(data.decode())))),
    ),
    (".xlsx", "rows", 1000, sheet, ("calamine", bare_workbook)),
    (
        ".json",
        "records",
        2000,
        lambda n: json.dumps([*rows(n), {"note": NEEDLE}]).encode(),
        ("json", json.loads),
    ),
]:
    case(f"Reading a {suffix} file of {{n:,}} {unit}", size)(partial(reads, suffix, make, floor))


class RandomVectors(Embedder):
    """Of the default model's width. That model would need a quarter of an hour for the passages."""

    name = "random vectors"
    choices = np.random.default_rng(0).standard_normal((1024, 384), np.float32)

    async def embed(self, texts):
        hashes = np.array([zlib.crc32(text[-40:].encode()) for text in texts])
        return sum(self.choices[hashes >> shift & 1023] for shift in (0, 10, 20))


@case("Embedding {n:,} passages with the default model", 5)
async def embedding(trial, n):
    await LocalEmbedder().embed(["This loads the model."])
    await trial.time(partial(LocalEmbedder().embed, paragraphs(n)), (n, 384), read=np.shape)


@cache
def folder_of(n):
    folder, written = Path(serving.home(f"notes{n}")), paragraphs(n)
    for start in range(0, n, SECTIONS):
        file = folder / f"team{start // SECTIONS % 10}" / f"note{start}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(f"# Part {k}\n\n{written[start + k]}\n" for k in range(SECTIONS)))
    return folder


@cache
def library(n):
    return Knowledge(serving.home(f"notes{n}.db"), embedder=RandomVectors())


@lasting
async def indexed(n):
    await library(n).add(folder_of(n))
    yield library(n)


@case("Indexing {n:,} passages", 10_000)
async def indexing(trial, n):
    work = partial(library(n).add, folder_of(n))
    await trial.time(work, n, read=lambda _: library(n).index.count(), once=True)


@case("Indexing {n:,} unchanged passages", 10_000)
async def indexing_again(trial, n):
    work = partial((await indexed(n)).add, folder_of(n))
    await trial.time(work, f"Files: {n // SECTIONS:,} unchanged.", read=str)


async def searches(where, trial, n):
    knowledge, queries = await indexed(n), texts("queries*")[:20]

    async def search():
        return [len(await knowledge.search(text, where=where)) for text in queries]

    await knowledge.search("cells")  # which loads the vectors
    await trial.time(search, [10] * 20)
    vectors = np.ones((n // 10 if where else n, 384), np.float32)
    await trial.floor("NumPy's scan", lambda: [vectors @ vectors[0] for _ in queries])


case("20 queries of {n:,} passages", 10_000)(partial(searches, None))
case("20 queries of a tenth of {n:,} passages", 10_000)(
    partial(searches, {"source": {"prefix": "team3/"}})
)


@case("A first cited answer from {n:,} passages", 10_000)
async def citing(trial, n):
    source = f"team9/note{n - SECTIONS}.md#Part {SECTIONS - 1}"
    model = scripted({"text": "May.", "citations": [{"source": source, "quote": NEEDLE}]})
    path = (await indexed(n)).index.path

    def agent():
        knowledge = Knowledge(path, embedder=RandomVectors(), search_first=True)
        return Agent(model, tools=[knowledge], output=Answer)

    await trial.time(lambda ask: ask(NEEDLE), "May.", before=agent, read=lambda one: one.text)


@case("Indexing {n:,} passages by keywords", 1000, "command")
async def indexing_command(trial, n):
    work = partial(serving.command, "index", folder_of(n), "--index")
    await trial.time(work, True, before=trial.new, read=lambda s: f"{n // SECTIONS} added" in s)


@lasting
async def remembering(n):
    memory = Memory(serving.home(f"facts{n}.db"))
    for text in paragraphs(n):
        await memory.add(text[:100], user="ada")
    yield memory


@case("Adding a fact to {n:,}", 100, flat=True)
async def adding(trial, n):
    memory, said = await remembering(n), (f"I own {k} blue kites." for k in range(100))
    add = partial(memory.add, user="ada")
    await trial.time(add, True, before=said.__next__, read=lambda fact: "kites" in fact.text)


@case("A run that recalls from {n:,} facts", 100, flat=True)
async def recalling(trial, n):
    model = scripted(lambda asked: str(any(NEEDLE in one.text for one in asked.messages)))
    work = partial(Agent(model, memory=await remembering(n)).run, "Which lathe?", user="ada")
    await trial.time(work, "True", read=lambda run: run.output)


@case("Exporting {n:,} facts", 100)
async def exporting(trial, n):
    work = partial((await remembering(n)).export, user="ada")
    await trial.time(work, True, read=lambda text: NEEDLE in text)


@case("Erasing {n:,} facts", 100)
async def erasing(trial, n):
    count = len(await (memory := await remembering(n)).facts(user="ada"))
    await trial.time(partial(memory.erase, user="ada"), count, once=True)
