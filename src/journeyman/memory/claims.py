"""Tells from their wording whether one English fact makes another untrue.

Resemblance cannot: "allergic to nuts" is as near to "allergic to eggs" as one home is to the next.
Nor can a second answer: one who lives in Oslo also lives in Norway, and may have two jobs. So only
plain cases count, and the model is asked about the rest.
"""

import re

from journeyman.store import tenant_of

_NUMBER = r"\d\w*(?: \d\w*)*(?: [ap]m)?|one|two|three|four|five|six|seven|eight|nine|ten"
_DAY = (
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|january|february|march|april|may|june|july"
    r"|august|september|october|november|december"
)
_SPELLINGS = [
    (r"\b(can)(?:'t|not)\b|n't\b", r"\1 not"),
    (r"\b(no longer|never|stopped|quit)\b", "not"),
    (r"'m\b|: |\b(am|are)\b", " is "),
    (r"^(please )?call me\b|\bgoes by\b", "name is"),
    (r"'s\b|'ve\b|[^\w\s@+#]", " "),
    (r"\b(i|my|me|user|the|an?|do|does|really|still|currently|current|any ?more|now|new)\b", ""),
    (r"\b(actually|just|recently|these days|(last|this) (week|month|year)|yesterday)\b", ""),
    (r"\bhave\b", "has"),
    (r"\bprefer\b", "prefers"),
    (r"\bhas\s+no\b", "not has"),
    (r"\b(has\s+)?(moved|relocated)(\s+from .+?)?\s+to\b", "lives in"),
    (r"\b(is\s+(based|living|located)|resides?|live)\s+in\b", "lives in"),
    (r"\b(lives\s+in|home\s*(city)?\s+is(\s+in)?|^\s*(city|location)\s+is)\b", "residence is"),
    (r"\b(is|started)\s+(working|employed)\b", "works"),
    (r"\bworks?\s+(at|for|by)\b(?!\s+(\d|night|home))", "employer is"),
    (r"\b(works?\s+as|(job title|profession)\s+is)\b", "occupation is"),
    (r"\bis\s+(called|named)\b", "name is"),
    (r"\bis\s+(\d+)(\s+years?\s+old|\s*$)|\bturned\s+(\d+)\s*$", r"age is \1\3"),
    (r"\b(has\s+)?changed\s+to\b", "is"),
    (r"\b(hates?|dislikes?)\b", "not likes"),
    (r"\b(like|loves?|enjoys?)\b", "likes"),
    (r"\b(favou?rite|preferred)\b", "favourite"),
    (r"\bcolor\b", "colour"),
    (r"\b(email|phone)\s+(address|number)\b", r"\1"),
]
# Matters with one answer, by its kind: "my manager is strict" leaves "my manager is Dana" true.
_ANSWERED_BY = {
    "name": re.compile(r"\b(residence|employer|name|nickname|manager|boss|time ?zone)$"),
    "figure": re.compile(
        r"\b(age|birthday|email|phone|address|number|id|code|size|height|weight|budget|salary"
        r"|deadline|time ?zone)$"
    ),
    "word": re.compile(r"\boccupation$"),
}
_ANSWERED_BY_ANY = re.compile(r"^(?!one of).*\b(favourite|default|pronouns$)")
_PLAINLY_A_NAME = re.compile(r"\b(lives? in|moved to|works? at|name is|called) \w+\W*$")
_ONE_OF_SEVERAL = re.compile(
    r"\b(sister|brother|son|daughter|child|kid|friend|colleague|cousin|aunt|uncle|client|dog|cat)\b"
)
# Any other matter can have several true answers, so the new fact must speak of a change.
_ONE_ANSWER = re.compile(r"\b(prefers|favourite|default)\b|^(age|birthday)(:| is)|\bhas \*")
_CHANGE = re.compile(r"\b(now|moved|relocated|changed|turned)\b|\b(my|s) new\b")
_ADDITION = re.compile(
    r"\b(also|too|as well|another|second|sometimes|if|might|wants?|would)\b|\?"
    r"|(\bnot|\bno|n.t) .*\b(just|new|this|last|yesterday)\b"
)
_INSTEAD = re.compile(r"(.* (?:in|at|for|is|on)) .+?(?:, not| instead of) (?:in |at |on )?(.+)")
_MORE = re.compile(
    r"\b(and|but|with|because|since|in|during|when|for|wh(ich|o|ere)|is|has|likes)\b"
)
_CHOICES = [
    re.compile(rf"\b({words})\b")
    for words in (
        "metric|imperial",
        "celsius|fahrenheit",
        "(?<=prefers )(tea|coffee)$",
        "(dark|light)(?= (mode|theme))",
        "(window|aisle)(?= seat)",
        "(short|long|detailed)(?= (answer|repl))",
        "(?<=is )(vegan|vegetarian|pescatarian)",
        "(?<=is )(single|engaged|married)$",
    )
]


def claims(text: str, user: str | None = None) -> dict[str, str]:
    """The matters on which all of `text` rests, each with its answer. `user` stands for "I".

    "I live in Oslo" answers "residence: name" with "oslo", and "residence is oslo?" with "yes".
    """
    written, text = text, text.casefold().replace("\u2019", "'")
    if user:
        user = user.partition(":")[2] if tenant_of(user) else user
        text = re.sub(rf"^{re.escape(user.casefold())}\b", "", text)
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    said = [word for word in text.split() if word != "not"]
    is_denied, words = text.split().count("not") % 2, " ".join(said)
    stems = " ".join(re.sub(r"(?<=[a-z]{2})(ing|es|e|s)$", "", word) for word in said)
    found = {f"{stems}?": "no" if is_denied else "yes"}
    if is_denied:
        return found
    for blanked in [_without_figures(words), *(one.sub("*", words) for one in _CHOICES)]:
        if blanked != words:
            found[blanked] = "_".join(said)
    if ranked := re.fullmatch(r"(.*)prefers (.+) (?:over|to) (.+)", words):
        options = " or ".join(sorted(ranked.group(2, 3)))
        found[f"{ranked[1]}prefers {options}"] = ranked[2].replace(" ", "_")
    matter, _, value = words.partition(" is ")
    if 0 < len(value.split()) <= 6 and not _MORE.search(value):
        kind = _kind(value, written)
        if kind == "word" and _PLAINLY_A_NAME.search(written):
            kind = "name"
        if _ANSWERED_BY_ANY.search(matter) or _ANSWERED_BY[kind].search(matter):
            found[f"{matter}: {kind}"] = value
    return found


def _kind(value: str, written: str) -> str:
    if re.search(r"[\d@]", value):
        return "figure"
    names = {word.casefold() for word in re.findall(r"\w+", written) if not word.islower()}
    return "name" if names.issuperset(value.split()) else "word"


def news(text: str, user: str | None = None) -> dict[str, str]:
    """The `claims` with which `text` may overturn earlier facts."""
    found: dict[str, str] = {}
    if not _ADDITION.search(text.casefold()):
        # A later clause with no subject of its own may be about somebody else.
        clauses = re.split(r"(?i)(?:[.;]|,? and|,? but) (?=(?:i|my|the user)\b)", text)
        clauses += [re.split(r", not | instead of | and | but ", one)[0] for one in clauses]
        if switch := re.fullmatch(r"(?i)(.*?)(?:has |have )?switched from (.+) to .+", text):
            clauses += [
                f"{switch[1]} not {verb} {switch[2]}" for verb in ("use", "prefer", "drive")
            ]
        if instead := _INSTEAD.fullmatch(text):
            clauses.append(f"{instead[1]} not {instead[2]}")
        for clause in [*clauses, text]:
            is_change = _CHANGE.search(clause.casefold())
            for matter, answer in claims(clause, user).items():
                has_one = _ONE_ANSWER.search(matter) and not _ONE_OF_SEVERAL.search(matter)
                if is_change or has_one or matter.endswith("?"):
                    found.setdefault(matter, answer)
    return found


def contradicts(new: dict[str, str], old: dict[str, str]) -> bool:
    """An answer that only says less, as Oslo does after "Oslo, Norway", is no contradiction."""
    return any(not set(new[one].split()) <= set(old[one].split()) for one in new.keys() & old)


def _without_figures(words: str) -> str:
    """A count of what somebody has, and the time of something, have one value. An id has not."""
    words = re.sub(rf"\bhas ({_NUMBER}) (\w+?)s?$", r"has * \2", words)
    return re.sub(rf"(?<=\w) is( (at|on|{_NUMBER}|{_DAY}))+$", _blanked, words)


def _blanked(time: re.Match[str]) -> str:
    return re.sub(_DAY, "day", re.sub(rf"\b({_NUMBER})\b", "*", time[0]))
