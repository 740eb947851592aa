"""Citations, checked against what the journal says that this run retrieved."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field, model_validator

from journeyman import events as e
from journeyman.messages import Data
from journeyman.scope import active

TOOL = "search_documents"
NOT_FOUND = "The documents do not answer this."
_TYPOGRAPHY = str.maketrans("‘’“”‐‑–—−", "''\"\"-----", "*`")
_LETTER = "[a-z0-9\u00df-\u052f\u1e00-\u1fff]"  # Latin, Greek and Cyrillic, which space their words


class Excerpt(Data, frozen=True, kw_only=True):
    """A passage as the model sees it."""

    source: str
    heading: str = ""
    text: str


class Citation(BaseModel):
    """In an agent's output it is valid only if this run retrieved a passage that has the quote.

    class Verdict(BaseModel):
        allowed: bool
        because: list[Citation]
    """

    model_config = ConfigDict(json_schema_extra={"description": "Evidence from a search result."})

    source: str = Field(description="The passage's source, exactly as the search gave it.")
    quote: str = Field(description="A sentence or phrase of that passage, word for word.")

    @model_validator(mode="after")
    def _retrieved(self) -> Self:
        scope = active()
        # Anywhere but in the check of an answer, it is the program's own, or was checked before.
        if not (scope and scope.path.rpartition("/")[2].startswith("~answer")):
            return self
        excerpts = retrieved(scope.driver.log.events)
        if not excerpts:
            raise ValueError(
                "no passage has been retrieved for this question. Search first or, if the "
                "documents have nothing on it, say so and cite nothing"
            )
        holders = [one.source for one in excerpts if _is_in(self.quote, one)]
        if any(map(self._names, holders)):
            return self
        if holders:
            raise ValueError(f"that quote is from {holders[0]!r}, not {self.source[:200]!r}")
        if any(self._names(one.source) for one in excerpts):
            raise ValueError(f"that quote is not in {self.source!r}. Copy the words exactly")
        sources = ", ".join(map(repr, list(dict.fromkeys(one.source for one in excerpts))[-20:]))
        raise ValueError(f"{self.source[:200]!r} was not retrieved. The sources are {sources}")

    def _names(self, source: str) -> bool:
        return source == self.source or source.startswith(f"{self.source}#")


class Answer(BaseModel):
    """An output type for questions about documents. What cites nothing becomes `NOT_FOUND`.

    Agent(tools=[Knowledge("docs.db")], output=Answer)
    """

    model_config = ConfigDict(json_schema_extra={"description": "An answer from the documents."})

    citations: list[Citation] = Field(description="Empty if the passages do not hold the answer.")
    text: str = Field(description="The answer, in plain words. Say only what the quotes say.")

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if not self.citations:
            self.text = NOT_FOUND
        elif not self.text.strip():
            raise ValueError("the text of the answer is empty")
        return self

    @property
    def found(self) -> bool:
        return bool(self.citations)

    def __str__(self) -> str:
        cited = dict.fromkeys(f'{c.source}: "{" ".join(c.quote.split())}"' for c in self.citations)
        lines = [f"[{number}] {line}" for number, line in enumerate(cited, 1)]
        return "\n".join([self.text, "", "Sources:", *lines]) if lines else self.text


def retrieved(events: Iterable[e.Recorded]) -> list[Excerpt]:
    """Only a search's own result counts, since a web page can be made to look like one."""
    found = []
    for event in events:
        if isinstance(event, e.ToolFinished) and event.result.name.startswith(TOOL):
            with suppress(ValueError):
                found += msgspec.json.decode(event.result.text, type=list[Excerpt])
    return found


def _is_in(quote: str, excerpt: Excerpt) -> bool:
    """Layout may differ, but no word or number may be cut: "5 days" is not in "25 days"."""
    quote = _plain(quote).strip("\"' ").removesuffix(".")
    before = rf"(?<!{_LETTER})(?!(?<=\d[.,]| -|\(-)\d)" if re.match(_LETTER, quote) else ""
    after = rf"(?!{_LETTER}|(?<=\d)[.,]\d|'t\b)" if re.match(_LETTER, quote[-1:]) else ""
    text = " " + _plain(f"{excerpt.heading}\n{excerpt.text}")
    return any(map(str.isalnum, quote)) and bool(re.search(before + re.escape(quote) + after, text))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).casefold().split())
