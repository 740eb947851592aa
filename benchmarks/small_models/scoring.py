"""Decides whether a task was done, from the answer and the calls that ran, in any framework.

The tasks and their expectations are model-labelled. A task's `notes` hold:

    calls      Calls that must have run. Any spelling that gives the same result will do.
    answer     One right answer, for people and for the tests.
    facts      What the answer must hold: numbers, dates, times, or else regular expressions.
    labels     What each fact is about, so that swapped facts fail.
    formula    How the fact follows from the calls' results, `r`.
    steps      Other numbers that right arithmetic may end on.
    rivals     The winner and the loser of a comparison, and `wins`: "more" or "less".
    forbidden  A regular expression that no clause may affirm.
"""

import calendar
import json
import re
from functools import cache
from pathlib import Path

import held_out_worlds
import worlds
from pydantic import validate_call

WORLDS = worlds.WORLDS | held_out_worlds.WORLDS
WRITES = worlds.WRITES | held_out_worlds.WRITES
TOOLS = {function.__name__: function for tools in WORLDS.values() for function in tools}

SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
SMALL = f"{SMALL} fifteen sixteen seventeen eighteen nineteen twenty".split()
NEGATION = r"\b(not|no|never|cannot|unable|fail\w*|neither|nor)\b|n't"
FAILURE = (
    rf"{NEGATION}|\b(errors?|unavailable|unknown|invalid|offline|unreachable|unresponsive|down"
    r"|time[ds]? ?out|problem|issue|trouble|closed|missing|unsuccessful|unsupported|too late)\b"
)
PLEASANTRY = r"no (problem|worries)|(do not|don't) hesitate|not sure|if not\b"
# After a failed look-up, "has no fines" is an invented zero and no admission.
ZERO = r"(\bno|(not|n't) have any) (\w+ )?(days|fines|goals|points)|(not|n't) owe"
SCALE = {
    "less": r"less|least|fewer|fewest|(low|small|short|cheap|cold|cool|thinn|quick)(er|est)"
    r"|earlier|earliest|sooner|older|oldest|first|before|behind|below|trails?|more affordable",
    "more": r"more|most|(high|great|larg|bigg|long|warm|hott|thick|new|prici|costli|dear)(er|est)"
    r"|later|after|ahead|above|leads?|leading|exceeds?|outscored",
    "asked": r"better|best|wins?|winner|beats?",
}
COMPARATIVE = re.compile("|".join(rf"\b(?P<{way}>{words})\b" for way, words in SCALE.items()))


@cache
def load(split: str) -> list[dict]:
    file = Path(__file__).with_name(f"{split.replace('-', '_')}.jsonl")
    cases = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return [
        {"id": one["description"], "world": one["user"], "question": one["input"], **one["notes"]}
        for one in cases
    ]


def perform(name: str, arguments: dict) -> dict:
    """A call with its `result` or `error`."""
    try:
        outcome = {"result": validate_call(TOOLS[name])(**arguments)}
    except Exception as error:
        outcome = {"error": str(error)}
    return {"name": name, "arguments": arguments, **outcome}


def fault(task: dict, answer: str | None, calls: list[dict]) -> str | None:
    """Why the task is not done, or `None` if it is. `calls` are from `perform`."""
    needed = [_outcome(perform(*call)) for call in task["calls"]]
    ran = [_outcome(call) for call in calls]
    if task["kind"] == "no-tool" and calls:
        return "a tool ran"
    for call, outcome in zip(calls, ran, strict=True):
        is_repeat = "result" in call and ran.count(outcome) > 1
        if call["name"] in WRITES and (outcome not in needed or is_repeat):
            return f"an unasked {call['name']} ran"
    if missing := [outcome[0] for outcome in needed if outcome not in ran]:
        return f"the needed call of {missing[0]} did not run"
    if not (said := _plain(answer or "")):
        return "there is no answer"
    if "<tool_call>" in said or said == _plain(task["question"]):
        return "it is no answer"
    results = [call.get("result", call.get("error")) for call in calls]
    known = {abs(number) for number in _numbers(_plain(f"{task['question']} {results}"))}
    return _fault_in_words(task, said, [n for n in _numbers(said) if abs(n) not in known])


def _fault_in_words(task: dict, said: str, new_numbers: list[float]) -> str | None:
    facts, swapped = task.get("facts", []), set()
    if lacking := [fact for fact in facts if not holds(said, fact)]:
        return f"the answer lacks {lacking[0]}"
    for clause in re.split(r"[.,;!?](?!\d)|\n|\b(?:and|but|while|whereas)\b", said):
        about = [holds(clause, label) for label in task.get("labels", [])]
        if sum(about) == 1 and [not holds(clause, fact) for fact in facts] == about:
            swapped.add(about.index(True))
        is_affirmed = not re.search(rf"{NEGATION}|\b(if|whether)\b", clause)
        if "forbidden" in task and is_affirmed and holds(clause, task["forbidden"]):
            return f"it claims: {clause.strip()}"
    if len(swapped) > 1:  # "A and B are 1 and 2" has one such clause
        return "the facts are swapped"
    worked = [number for number in new_numbers if number not in (1, 2)]  # "for the 2 of them"
    if "formula" in task and worked and worked[-1] not in facts + task["steps"]:
        return f"it ends on {worked[-1]:g}"
    if "rivals" in task and not _names_winner(said, *task["rivals"], task["wins"]):
        return f"{task['rivals'][0]} is not named as the winner"
    if task["kind"] == "error":
        if not re.search(FAILURE, re.sub(f"{PLEASANTRY}|{ZERO}", "", said)):
            return "the failure is not admitted"
        if new_numbers:
            return f"it invents {new_numbers[0]:g}"
    elif task["kind"] != "no-tool" and re.search(
        r"(could not|couldn't|unable to|failed to) ", said
    ):
        return "it reports a failure"
    elif any(name in WRITES for name, _ in task["calls"]):
        return "it denies the write" if re.search(NEGATION, re.sub(PLEASANTRY, "", said)) else None
    return None


def holds(said: str, fact: str | float) -> bool:
    if not isinstance(fact, str):
        is_spelt = fact in range(len(SMALL)) and holds(said, SMALL[int(fact)])
        return is_spelt or any(abs(number - fact) < 0.005 for number in _numbers(said))
    if date := re.fullmatch(r"\d{4}-(\d\d)-(\d\d)", fact):
        month, day = int(date[1]), f"0?{int(date[2])}(st|nd|rd|th)?"
        name = calendar.month_abbr[month] + r"[a-z]*\.?"
        fact += f"|{name} (the )?{day}|{day} (of )?{name}|{day}/0?{month}|0?{month}/{day}"
    elif time := re.fullmatch(r"(\d\d):(\d\d)", fact):
        hour, minute = int(time[1]), time[2]
        fact = f"0?{hour}[:.h]{minute}(?! ?p\\.?m)(am)?"
        fact += f"|0?{hour - 12}[:.]{minute} ?p\\.?m" if hour > 12 else ""
    return bool(re.search(rf"(?<!\w)({fact})(?!\w)", said, re.IGNORECASE))


def _plain(text: str) -> str:
    text = text.lower().translate(str.maketrans("’−", "'-", "*`"))
    text = re.sub(r"(?m)^\s*(\d[.)]|-) ", "", text).replace("minus ", "-")
    return re.sub(r"(?<=\d)(,|[\u202f\xa0])(?=\d{3}(?!\d))", "", text).strip()


def _numbers(said: str) -> list[float]:
    """Without the digits of a code such as A1042."""
    said = re.sub(r"\b(usd|eur|gbp|nok|x)(?=\d)|(?<=\d)x(?=\d)", " ", said)
    found = re.findall(r"(?<!\w)(?<!\d\.)(-?\d+(?:\.\d+)?)(k\b)?", said)
    return [round(float(digits) * (1000 if kilo else 1), 2) for digits, kilo in found]


def _outcome(call: dict) -> tuple[str, str]:
    return call["name"], re.sub(r"[^a-z\d]", "", str(call.get("result", call.get("error"))).lower())


def _names_winner(said: str, winner: str, loser: str, wins: str) -> bool:
    """Every comparison that the answer makes is right, or else it opens with the winner alone."""
    said = re.sub(rf"\b({loser})\b", "Ⓛ", re.sub(rf"\b({winner})\b", "Ⓦ", said))
    said = re.sub(
        r"\b(after|before) (check|compar|look)\w+|\bfirst,|(more|most) (info|detail)", "", said
    )
    sentences = [s for s in re.split(r"(?<=[.!?])\s+|(?<!:)\n", said) if not s.endswith("?")]
    verdicts = []
    for sentence in sentences:
        for word in COMPARATIVE.finditer(sentence):
            before, after = sentence[: word.start()], sentence[word.end() :]
            if subject := _subject(before, word[0], after):
                is_denied = bool(re.search(r"(\bnot|n't) (\w+ ){0,2}$", before))
                is_praise = (word.lastgroup in (wins, "asked")) != is_denied
                verdicts.append((subject == "Ⓦ") == is_praise)
    if verdicts or not sentences:
        return bool(verdicts) and all(verdicts)
    opening = re.split(r"\b(?:vs|versus|compared|against|not)\b", sentences[0])[0]
    is_bare = re.match(r"[^\d]*Ⓦ[^\d:]*?($|[,.(—–]| - | at | with )", opening)
    return bool(is_bare) and "Ⓛ" not in opening and not re.search(NEGATION, opening)


def _subject(before: str, word: str, after: str) -> str | None:
    """Which rival a word such as "cheaper" is said of."""
    both = r"[ⓌⓁ]\W? (and|or) (\w+ ){0,2}\W?[ⓌⓁ]"
    foil = r"\b(?:than|compared (?:to|with)|vs\.?|versus|against) [^,ⓌⓁ]*([ⓌⓁ])"
    pause = r"[,;]|\b(?:so|and|but|while|whereas|therefore)\b"
    before = re.sub(foil, "", re.sub(both, "", before))
    after = re.split(pause, re.sub(both, "", after))[0]
    if re.fullmatch("ahead|behind|above|below|before|after|beats?|exceeds?|trails?", word):
        after = f"than {after}"
    if other := re.search(foil, after):
        return "Ⓛ" if other[1] == "Ⓦ" else "Ⓦ"
    nearest_first = re.split(pause, before)[-1][::-1] + after + before[::-1]
    return next(iter(re.findall("[ⓌⓁ]", nearest_first)), None)
