"""nDCG@10 on a test set in BEIR's form, through `Knowledge` with its defaults.

    python benchmarks/retrieval.py [FOLDER]

FOLDER has corpus*.jsonl, queries.jsonl and qrels.jsonl. The index is kept under JOURNEYMAN_HOME,
so only the first run embeds the corpus.
"""

import asyncio
import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from journeyman.home import home
from journeyman.knowledge import Knowledge


def lines(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def gain(scores: list[int]) -> float:
    return sum(score / math.log2(rank + 2) for rank, score in enumerate(scores[:10]))


async def ndcg(knowledge: Knowledge, folder: Path) -> float:
    labels: dict[str, dict[str, int]] = defaultdict(dict)
    for label in lines(folder / "qrels.jsonl"):
        labels[label["query_id"]][label["doc_id"]] = label["score"]
    results = []
    for query in lines(folder / "queries.jsonl"):
        wanted = labels[query["_id"]]
        # The labels are for whole records, and a record ranks where its best passage does.
        records = dict.fromkeys(p.record for p in await knowledge.search(query["text"], k=50))
        found = [wanted.get(record, 0) for record in records]
        results.append(gain(found) / gain(sorted(wanted.values(), reverse=True)))
    return mean(results)


async def main(folder: Path) -> None:
    file = home() / "benchmarks" / f"{folder.name}.db"
    knowledge = Knowledge(file)
    if not (corpus := sorted(folder.glob("corpus*.jsonl"))):  # noqa: ASYNC240
        sys.exit(f"{folder} has no corpus*.jsonl.")
    for part in corpus:
        print(f"{part.name}: {await knowledge.add(part)}", file=sys.stderr)
    print(f"{await knowledge.index.count():,} passages")
    print(f"nDCG@10, defaults:       {await ndcg(knowledge, folder):.3f}")
    print(f"nDCG@10, keywords alone: {await ndcg(Knowledge(file, embedder=None), folder):.3f}")


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[2] / "shared" / "retrieval"
    asyncio.run(main(Path(sys.argv[1]) if len(sys.argv) > 1 else default))
