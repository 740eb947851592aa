"""Orders candidates by keywords and by meaning together."""

import math
from collections import Counter
from collections.abc import Sequence

from journeyman.index.items import Hit
from journeyman.index.storage import Found

_K1, _B = 1.2, 0.75  # the usual constants of BM25


def rank(query: Sequence[str], found: Found, floor: float) -> list[Hit]:
    """Best first. `floor` is the similarity below which texts are unrelated."""
    if not found.candidates:
        return []
    weights = {term: rarity(found.frequencies[term], found.items) for term in query}
    # A word that no item has would outweigh all the rest in a small index.
    shares = {term: rarity(max(found.frequencies[term], 1), found.items) for term in query}
    keyword, coverage = [], []
    for candidate in found.candidates:
        counts = Counter(filter(weights.__contains__, candidate.terms))
        length = _K1 * (1 - _B + _B * len(candidate.terms) * found.items / max(found.terms, 1))
        keyword.append(sum(weights[term] * n / (n + length) for term, n in counts.items()))
        coverage.append(sum(shares[term] for term in counts) / (sum(shares.values()) or 1))
    meaning = [max(candidate.similarity or 0, 0) for candidate in found.candidates]
    best_keyword, best_meaning = max(keyword) or 1, max(meaning) or 1
    # Where meaning is known and speaks against an item, it takes more words to overrule that.
    enough = 0.5 if any(meaning) else 0.3
    hits = [
        Hit(
            candidate.item,
            (by_words / best_keyword + by_meaning / best_meaning) / 2,
            covered,
            candidate.similarity,
            covered >= enough or by_meaning >= floor,
        )
        for candidate, by_words, by_meaning, covered in zip(
            found.candidates, keyword, meaning, coverage, strict=True
        )
    ]
    return sorted(hits, key=lambda hit: (-hit.score, hit.item.id))


def rarity(having: int, items: int) -> float:
    return math.log(1 + (items - having + 0.5) / (having + 0.5))
