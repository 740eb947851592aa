"""Tells the values that a conversation gave from those that a model made up."""

import calendar
import math
import re
import sys
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import pairwise
from typing import Any

from journeyman.messages import Json
from journeyman.models.small.history import leaves

NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)|\d*\.\d+|\d+"
_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELT: dict[str, float] = {
    **{word: n for n, word in enumerate(_UNITS.split())},
    **{word: n for n, word in enumerate(_ORDINALS.split(), 1)},
    **{word: 10 * n for n, word in enumerate(_TENS.split(), 2)},
    **dict.fromkeys(["no", "rest"], 0),
    **dict.fromkeys(["a", "an", "once", "single", "annually", "yearly"], 1),
    **dict.fromkeys(["twice", "double", "couple", "pair", "both"], 2),
    **dict.fromkeys(["dozen", "monthly", "year", "years"], 12),
    "half": 0.5,
    "quarter": 0.25,
    "quarterly": 4,
    "decade": 10,
    "hundred": 100,
    "hour": 60,
    "hours": 60,
    "day": 24,
    "week": 7,
    "weeks": 7,
    "month": 30,
}
_SCALES = (1, 0.01, 100, 1e-3, 1e3, 1e-6, 1e6, 1e9, 60, 3600)  # percent, metric prefixes, time
_SCALING = {  # for a write, a scale needs its unit in the conversation or in the parameter
    r"%|per ?cent|(?<![a-z])(cents?|pence|cm|centi\w+)\b": (0.01, 100),
    r"thousand|kilo|milli|\d ?[km][a-z]?\b": (1e-3, 1e3),
    r"million|micro|mega|\d ?m\b": (1e-6, 1e6),
    r"billion|giga|\d ?bn?\b": (1e9,),
    r"hour|minute|\d ?(h|hrs?|mins?)\b": (60, 3600),
}
_MOMENT = re.compile(r"\d{4}-\d\d(-\d\d)?([T ].*)?|\d\d?:\d\d.{0,6}|\d\d?[/.]\d\d?[/.]\d{2,4}")
_TIMELY = {"today", "tonight", "tomorrow", "yesterday", "now", "noon", "week", "month", "year"}
_TIMELY |= {name.lower() for name in [*calendar.day_name, *calendar.month_name[1:]]}
_PROSE = 5  # from so many words on, a text is one that the model had to compose


class Source:
    """What was said and found, to check values against."""

    def __init__(self, text: str) -> None:
        self._text = text.casefold()
        self._words = dict.fromkeys(words := _words(text))
        self._joined = "".join(words)
        spelt = [_SPELT.get(word, 0) for word in words]
        compounds = [a + b for a, b in pairwise(spelt) if a >= 20 and b]
        self.numbers = {*numbers_in(text), *compounds, *(_SPELT[w] for w in words if w in _SPELT)}
        # "1,200" may be two items of a list, "3,5" a decimal, and "2e-3" is one number.
        self.numbers |= set(map(float, re.findall(r"\d+(?:\.\d+)?(?:[eE]-?\d+)?", text)))
        self.numbers |= {float(f"{a}.{b}") for a, b in re.findall(r"\b(\d+),(\d\d?)\b", text)}

    def invented(self, arguments: Json, schema: Json) -> list[str]:
        """The required arguments that nothing gave."""
        return [
            name
            for name in schema.get("required", ())
            if not self._allows(arguments.get(name), schema.get("properties", {}).get(name, {}))
        ]

    def inexact(self, arguments: Json, schema: Json) -> list[str]:
        """The required amounts and ids that are only nearly right, which will not do to write."""
        properties = schema.get("properties", {})
        return [
            name
            for name in schema.get("required", ())
            if not _is_choice(about := properties.get(name, {}))
            and not self._states(arguments.get(name), f"{name} {about}".lower())
        ]

    def doubtful(self, arguments: Json, schema: Json) -> list[str]:
        """Optional flags and codes, such as dry_run or USD, that may be guessed or may be meant.

        Either keeping or dropping one could make a write do what nobody asked for.
        """
        kept, properties = self.without_guesses(arguments, schema), schema.get("properties", {})
        return [
            name
            for name, value in arguments.items()
            if name not in kept and isinstance(about := properties.get(name), dict)
            if "default" in about and value != about["default"]
            if isinstance(value, bool) or (value and _is_code(value))
        ]

    def _states(self, value: Any, parameter: str) -> bool:
        if type(value) in (int, float):
            text = f"{self._text} {parameter}"
            scales = [1, *(by for unit, s in _SCALING.items() if re.search(unit, text) for by in s)]
            is_signed = value >= 0 or re.search(r"[-\u2212]\W?\d|minus|negative|below", text)
            return bool(is_signed) and self._has_number(value, scales)
        if not isinstance(value, str) or " " in value or _MOMENT.fullmatch(value):
            return True
        if len(value) > 200 or not re.search(r"@|\d{3}", value):
            return True
        spelt = r"[\W_]{0,3}".join(re.findall(r"[^\W_]", value.casefold()))
        return bool(re.search(rf"(?<![a-z\d]){spelt}(?![a-z\d])", self._text))

    def _has_number(self, value: float, scales: Sequence[float] = _SCALES) -> bool:
        size = min(abs(value), sys.float_info.max)
        return any(math.isclose(size, n * by) for n in self.numbers for by in scales)

    def without_guesses(self, arguments: Json, schema: Json) -> Json:
        """Without the optional arguments that nothing gave, so that their defaults apply."""
        return {
            name: value
            for name, value in arguments.items()
            if name in schema.get("required", ()) or self._gives(name, value)
        }

    def _gives(self, name: str, value: Any) -> bool:
        if isinstance(value, bool) or value is None:
            return value is not None and self.mentions(name)
        return any(self.has(leaf) for _, leaf in leaves(value))

    def _allows(self, value: Any, schema: Json) -> bool:
        """A choice among listed values, or a code such as USD, may be right and yet not be said."""
        if not isinstance(schema, dict) or schema.get("default", ...) == value:
            return True
        if _is_choice(schema):
            return True
        if isinstance(value, str) and value.islower() and value in schema.get("description", ""):
            return True  # a choice that is listed in words
        found = [leaf for _, leaf in leaves(value) if not isinstance(leaf, bool | None)]
        given = [self.has(leaf) or _is_code(leaf) or _is_prose(leaf) for leaf in found]
        return 2 * sum(given) >= len(given)

    def has(self, value: Any) -> bool:
        if isinstance(value, int | float):
            return self._has_number(value)
        text = str(value)
        if _MOMENT.fullmatch(text):
            return bool(_TIMELY & self._words.keys()) or any(map(str.isdigit, self._joined))
        joined = "".join(_words(text))
        if joined in self._joined and len(joined.encode()) > 2:  # two Chinese signs make a name
            return True
        if "@" in text and " " not in text:
            return False
        if numbers := numbers_in(text):  # an id or an amount, where nearly right is wrong
            return any(map(self.has, numbers))
        return self.mentions(text)

    def mentions(self, text: str) -> bool:
        """Whether half of its words occur, allowing for endings and slips."""
        words = [word for word in _words(text) if len(word) > 3] or _words(text)
        return bool(words) and 2 * sum(map(self._has_word, words)) >= len(words)

    def touches(self, text: str) -> bool:
        """Whether any of its longer words occurs."""
        return any(self._has_word(word) for word in _words(text) if len(word) > 3)

    def _has_word(self, word: str) -> bool:
        if word in self._words or (len(word) > 3 and word[:5] in self._joined):
            return True
        return bool(get_close_matches(word, [w for w in self._words if w[0] == word[0]], 1, 0.8))


def numbers_in(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in re.findall(NUMBER, text)]


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKD", text))
    return re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", spaced).casefold())


def _is_choice(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return "enum" in schema or "const" in schema or "enum" in str(schema.get("items", ""))


def _is_code(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Z]{1,5}|[a-z]{1,2}|\W*", value))


def _is_prose(value: Any) -> bool:
    """Or a program, which the model had to compose as well."""
    text = value if isinstance(value, str) else ""
    return len(text.split()) >= _PROSE or bool(re.search(r"\w\(", text))
