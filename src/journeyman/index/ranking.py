"""Finds and orders items by keywords and by meaning together."""

import math
from collections import Counter

from journeyman.index.items import Hit
from journeyman.index.tables import SCORED, Partition
from journeyman.index.words import query_terms

_K1, _B = 1.2, 0.75  # the usual constants of BM25


def ranked(
    part: Partition, query: str, vector: bytes | None, among: set[int] | None, k: int, floor: float
) -> list[Hit]:
    """The `k` best. `floor` is the similarity below which texts are unrelated."""
    tokens, most = {term: part.tokens(term) for term in query_terms(query)}, max(2 * k, 100)
    frequencies = part.storage.frequencies(part.db, list(tokens.values()))
    keys = _proposed(part, frequencies, among, most)
    near = part.storage.nearest(part, vector, most, among, keys) if vector else {}
    if not (candidates := part.select(keys.union(near), part.items)):
        return []
    having = {term: frequencies.get(token, 0) for term, token in tokens.items()}
    # A word that no item has would outweigh all the rest in a small index, so it counts as rare.
    weights = {term: rarity(max(count, 1), part.items) for term, count in having.items()}
    keyword, coverage = [], []
    for terms in (words.split() for _, words, _ in candidates):
        counts = Counter(filter(weights.__contains__, terms))
        length = _K1 * (1 - _B + _B * len(terms) * part.items / max(part.terms, 1))
        keyword.append(sum(weights[term] * n / (n + length) for term, n in counts.items()))
        coverage.append(sum(weights[term] for term in counts) / (sum(weights.values()) or 1))
    best_keyword, best_meaning = max(keyword) or 1, max([0, *near.values()])
    # Where meaning is known and speaks against an item, it takes more words to overrule that.
    enough, hits = 0.5 if best_meaning else 0.3, []
    for (key, _, item), by_words, covered in zip(candidates, keyword, coverage, strict=True):
        by_meaning = max(near.get(key, 0), 0)
        score = (by_words / best_keyword + by_meaning / (best_meaning or 1)) / 2
        is_relevant = covered >= enough or by_meaning >= floor
        hits.append(Hit(item, score, covered, near.get(key), is_relevant))
    return sorted(hits, key=lambda hit: (-hit.score, hit.item.id))[:k]


def _proposed(
    part: Partition, frequencies: dict[str, int], among: set[int] | None, most: int
) -> set[int]:
    """Scoring every item that has a common word would take too long, and change little.

    So rare words propose candidates, and common ones do only where they all come together.
    """
    rare, common, matches = list[str](), list[str](), 0
    is_small = among is not None and len(among) <= SCORED
    for word in sorted(frequencies, key=frequencies.__getitem__):
        matches += frequencies[word]
        (rare if is_small or matches <= SCORED or not rare else common).append(word)

    def best(words: list[str], all: bool = False) -> set[int]:
        counted = {word: frequencies[word] for word in words}
        return part.storage.by_keywords(part, counted, all, among, most) if words else set()

    keys = best(rare)
    if common:
        keys |= best([rare[-1], *common[:2]], all=True)
    return keys | best(common) if len(keys) < most else keys


def rarity(having: int, items: int) -> float:
    return math.log(1 + (items - having + 0.5) / (having + 0.5))
