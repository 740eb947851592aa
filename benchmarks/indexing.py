"""How indexing and search scale: python benchmarks/indexing.py

The passages are made of the sentences of ../shared/retrieval, shuffled, so each word is as common
as in real text; the queries are that set's. Embedding 100,000 passages would take a quarter of an
hour, so they get random vectors of the model's width. The queries go through the real model.
"""

import asyncio
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import numpy as np

from journeyman.index import Embedder, LocalEmbedder
from journeyman.knowledge import Knowledge

DATA = Path(__file__).resolve().parents[2] / "shared" / "retrieval"
FILES, SECTIONS = 5000, 20


class RandomPassages(Embedder):
    name = "random passages"

    async def embed(self, texts):
        return np.random.default_rng().standard_normal((len(texts), 384), np.float32)

    async def embed_queries(self, texts):
        return await LocalEmbedder().embed(texts)


def texts(pattern: str) -> list[str]:
    files = sorted(DATA.glob(pattern))
    return [json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()]


def write_folder(folder: Path, files: int) -> None:
    sentences = [s for text in texts("corpus*") for s in text.split(". ") if len(s) < 240]
    pick = random.Random(1).choices
    for number in range(files):
        file = folder / f"team{number % 10}" / f"note{number}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        parts = (f"# Part {n}\n\n{'. '.join(pick(sentences, k=4))}.\n" for n in range(SECTIONS))
        file.write_text("\n".join(parts), encoding="utf-8")


async def timed(work) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


async def query(file: str) -> None:
    knowledge, queries = Knowledge(file, embedder=RandomPassages()), texts("queries*")
    print(f"first query, which loads all: {await timed(knowledge.search(queries[0])):.2f} s")
    for name, asked, where in [
        ("query", queries, None),
        ("query of common words", ["cells", "the", "patients with cancer cells"] * 10, None),
        ("query in a tenth of the files", queries[:100], {"source": {"prefix": "team3/"}}),
    ]:
        times = [1000 * await timed(knowledge.search(text, where=where)) for text in asked]
        print(f"{name}: median {median(times):.0f} ms, p95 {quantiles(times, n=20)[-1]:.0f} ms")
    print(f"peak memory of the searching process: {peak_megabytes():.0f} MB")


async def main(scratch: Path) -> None:
    seconds = []
    for files in (FILES // 10, FILES):
        folder = scratch / str(files)
        write_folder(folder, files)
        knowledge = Knowledge(scratch / f"{files}.db", embedder=RandomPassages())
        seconds.append(await timed(knowledge.add(folder)))
        count = await knowledge.index.count()
        print(f"indexing {files:,} files, {count:,} passages: {seconds[-1]:.1f} s")
    print(f"ten times the size takes {seconds[1] / seconds[0]:.1f} times as long")
    print(f"peak memory of the indexing process: {peak_megabytes():.0f} MB")
    print(f"indexing {FILES:,} unchanged files: {await timed(knowledge.add(folder)):.2f} s")
    knowledge.index.close()
    print(f"index file: {knowledge.index.path.stat().st_size / 1e6:.0f} MB", flush=True)
    subprocess.run([sys.executable, __file__, knowledge.index.path], check=True)  # noqa: ASYNC221


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(query(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(main(Path(scratch)))
