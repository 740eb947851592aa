"""Text as the terms that keyword search compares. They are stored, so a change is a new format."""

import re
import sqlite3
import unicodedata
from collections.abc import Sequence
from contextlib import closing

# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, where spaces do not mark off words.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U000323af"
)
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(f"[\\w\u0900-\u0963\u0966-\u0dff{_UNSPACED}]+")  # \w lacks Indic vowel signs
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u00ad\u200c\u200d\u2060]")
_BARE = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_HUMP = re.compile(r"\b[A-Za-z][a-z]+(?:[A-Z][a-z]+)+\b")
_COMMON = (
    "a about am an and any are as at be been being but by can could did do does for from had has "
    "have he her him his how i if in into is it its many me much my no not of on or our please s "
    "she should so such t than that the their them then there these they this those to us was we "
    "were what when where which who whom whose why will with would you your"
)
_STOP = frozenset(_COMMON.split())
MAX_QUERY_TERMS = 256
_stems: dict[str, str] = {}


def terms(texts: Sequence[str]) -> list[list[str]]:
    return _stemmed([_words(text) for text in texts])


def query_terms(query: str) -> list[str]:
    """Without the words that say little, unless they are all that there is, or spell a name."""
    words = _words(query)
    names = {word.lower() for word in re.findall(r"\b[A-Z]{2,}\b", query)} - {"and", "or", "not"}
    stop = _STOP if query.isupper() else _STOP - names
    return _stemmed([[word for word in words if word not in stop] or words])[0][:MAX_QUERY_TERMS]


def _words(text: str) -> list[str]:
    text = _HUMP.sub(lambda name: name[0] + re.sub("(?=[A-Z])|^", " ", name[0]), text)
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_BARE)
        text = _RUN.sub(_singles_and_pairs, unicodedata.normalize("NFC", text))
    return [word[:64] for word in _WORD.findall(text.lower().replace("_", " "))]


def _singles_and_pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join([*run, *(run[n : n + 2] for n in range(len(run) - 1))])} "


def _stemmed(texts: list[list[str]]) -> list[list[str]]:
    """SQLite has Porter's stemmer, but only a table reaches it."""
    global _stems
    known = _stems = _stems if len(_stems) < 200_000 else {}
    if new := [word for word in set[str]().union(*texts).difference(known) if word.isalpha()]:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("CREATE VIRTUAL TABLE words USING fts5(word, tokenize='porter ascii')")
            db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance)")
            db.execute("INSERT INTO words VALUES (?)", [" ".join(new)])
            known.update({new[n]: stem for n, stem in db.execute("SELECT offset, term FROM stems")})
    return [[known.get(word, word) for word in words] for words in texts]
