"""Tells from their wording whether one English fact makes another untrue.

Resemblance cannot: "allergic to nuts" is as near to "allergic to eggs" as one home is to the next.
So only plain cases count, and the model is asked about the rest.
"""

import re
from typing import NamedTuple

_NUMBER = r"\d\w*(?: \d\w*)*(?: [ap]m)?|one|two|three|four|five|six|seven|eight|nine|ten"
_DAY = (
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|january|february|march|april|may|june|july"
    r"|august|september|october|november|december"
)
_SPELLINGS = [
    (r"\b(can)(?:'t|not)\b|n't\b", r"\1 not"),
    (r"\b(no longer|never|stopped|quit)\b", "not"),
    (r"'m\b|\b(am|are)\b", " is"),
    (r"'s\b|'ve\b|[^\w\s@+#]", " "),
    (r"\b(i|my|me|user|the|an?|do|does|really|still|currently|current|any ?more|now|new)\b", ""),
    (r"\b(actually|just|recently|these days|(last|this) (week|month|year)|yesterday)\b", ""),
    (r"\bhave\b", "has"),
    (r"\bhas\s+no\b", "not has"),
    (r"\b(has\s+)?(moved|relocated)(\s+from .+?)?\s+to\b", "lives in"),
    (r"\b(is\s+(based|living|located)|resides?|live)\s+in\b", "lives in"),
    (r"\b(lives\s+in|home\s*(city)?\s+is(\s+in)?|^\s*(city|location)\s+is)\b", "residence is"),
    (
        r"\b((works?|is\s+working|is\s+employed)\s+(at|for|by))\b(?!\s+(\d|night|home))",
        "employer is",
    ),
    (r"\b((works?|is\s+working)\s+as|(job title|occupation|profession)\s+is)\b", "job is"),
    (r"\bis\s+(called|named)\b", "name is"),
    (r"\bis\s+(\d+)(\s+years?\s+old|\s*$)|\bturned\s+(\d+)\s*$", r"age is \1\3"),
    (r"\b(has\s+)?changed\s+to\b", "is"),
    (r"\b(hates?|dislikes?)\b", "not likes"),
    (r"\b(like|loves?|enjoys?)\b", "likes"),
    (r"\b(favou?rite|preferred)\b", "favourite"),
    (r"\bcolor\b", "colour"),
    (r"\b(email|phone)\s+(address|number)\b", r"\1"),
]
_HAS_ONE_VALUE = re.compile(
    r"\b(favourite|default|primary|main|native)\b|\b(residence|employer|job|title|name|nickname"
    r"|age|birthday|email|phone|address|number|id|code|size|height|weight|budget|salary|deadline"
    r"|time ?zone|manager|boss|wife|husband|status|plan|pronouns)$"
)
_ONE_OF_SEVERAL = re.compile(
    r"\b(sister|brother|son|daughter|child|kid|friend|colleague|cousin|aunt|uncle|client|dog|cat)\b"
)
_CHANGE = re.compile(r"\b(now|moved|relocated|changed|turned|actually|no longer|any ?more)\b")
_ADDITION = re.compile(r"\b(also|too|as well|another|second|sometimes|if|might|wants?|would)\b|\?")
_MORE = re.compile(r"\b(and|but|with|because|since|in|on|during|when|for|which|who|where|until)\b")
_CHOICES = [
    re.compile(rf"\b({words})\b")
    for words in (
        "metric|imperial",
        "celsius|fahrenheit",
        "(dark|light)(?= (mode|theme))",
        "(window|aisle)(?= seat)",
        "(short|long|detailed)(?= (answer|repl))",
        "(?<=is )(vegan|vegetarian|pescatarian)",
        "(?<=is )(single|engaged|married|divorced|widowed)$",
    )
]


class _Claim(NamedTuple):
    words: str
    denied: bool


def contradicts(new: str, old: str, user: str | None = None) -> bool:
    """Whether `new` leaves nothing of `old` true. `user` is a name that stands for "I"."""
    new, before = new.casefold(), _claim(old.casefold(), user)
    if _ADDITION.search(new):
        return False
    if _ONE_OF_SEVERAL.search(before.words.partition(" is ")[0]) and not _CHANGE.search(new):
        return before.words == (claim := _claim(new, user)).words and claim.denied != before.denied
    clauses = {new, *re.split(r"[.;] |,? (?:and|but) (?=(?:i|my|the user)\b)", new)}
    return any(_clash(_claim(clause, user), before) for clause in clauses)


def gist(text: str, user: str | None = None) -> str:
    """Words that facts on one matter share, however they are put, to find them by."""
    return _claim(text.casefold(), user).words


def _claim(text: str, user: str | None) -> _Claim:
    text = text.replace("\u2019", "'")
    if user:
        text = re.sub(rf"^{re.escape(user.casefold())}\b", "", text)
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    words = text.split()
    return _Claim(" ".join(word for word in words if word != "not"), words.count("not") % 2 == 1)


def _clash(new: _Claim, old: _Claim) -> bool:
    if new.denied or old.denied:
        return new.denied != old.denied and _stems(new.words) == _stems(old.words)
    if new.words == old.words:
        return False
    if any(one.sub("*", new.words) == one.sub("*", old.words) for one in _CHOICES):
        return True
    ranked = [re.fullmatch(r"(.*)prefers? (.+) (?:over|to) (.+)", one.words) for one in (new, old)]
    if ranked[0] and ranked[1]:
        return ranked[0].group(1, 2, 3) == ranked[1].group(1, 3, 2)
    if _without_figures(new.words) == _without_figures(old.words):
        return True
    (matter, _, value), (old_matter, _, old_value) = (c.words.partition(" is ") for c in (new, old))
    return bool(
        matter == old_matter
        and _HAS_ONE_VALUE.search(matter)
        and not any(
            _MORE.search(one) or not 0 < len(one.split()) <= 6 for one in (value, old_value)
        )
        and not set(value.split()) <= set(old_value.split())
    )


def _stems(words: str) -> list[str]:
    return [re.sub(r"(ing|es|e|s)$", "", word) for word in words.split()]


def _without_figures(words: str) -> str:
    """A count of what somebody has, and the time of something, have one value. An id has not."""
    words = re.sub(rf"\bhas ({_NUMBER}) (\w+?)s?$", r"has * \2", words)
    return re.sub(rf"(?<=\w) is( (at|on|{_NUMBER}|{_DAY}))+$", _blanked, words)


def _blanked(time: re.Match[str]) -> str:
    return re.sub(_DAY, "day", re.sub(rf"\b({_NUMBER})\b", "*", time[0]))
