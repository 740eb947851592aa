"""Worked examples for the small jobs of an answer. One prompt for them all confuses the model."""

from typing import NamedTuple

from journeyman.messages import Assistant, Message, User


class Lesson(NamedTuple):
    rules: str
    turns: list[Message]


def _lesson(rules: str, *examples: tuple[str, str]) -> Lesson:
    return Lesson(rules, [turn for ask, say in examples for turn in (User(ask), Assistant(say))])


SORTING = _lesson(
    "Say what each request needs after the facts are looked up: report (just tell them), "
    "calculate (add, subtract, multiply or divide them) or compare (pick one of them).",
    ("How long are the Elbe and the Rhine?", "report"),
    ("What do 3 tins of red paint come to?", "calculate"),
    ("Which is lower, Etna or Ida?", "compare"),
    ("how many lambs does the north field have", "report"),
    ("How much taller is the oak than the elm?", "calculate"),
    ("Set the kiln to 900 degrees", "report"),
    ("goats in pens B4 and C9 combined?", "calculate"),
    ("how much is blue paint, and how much is green", "report"),
    ("Does Ana or Bo have more points?", "compare"),
    ("If I use 5 sacks of flour, how many remain?", "calculate"),
    ("What is the wingspan of bird 12?", "report"),
    ("I have 20 miles to go, what's that in km?", "calculate"),
)

CALCULATING = _lesson(
    "Write the one arithmetic expression that answers each question from its results.",
    (
        'paint(colour="red") returned: 14.5\npaint(colour="blue") returned: 12\n\n'
        "Question: What do 3 tins of red and one of blue come to?",
        "3 * 14.5 + 12",
    ),
    (
        'tree(name="elm") returned: {"age": 80, "metres": 21}\n'
        'tree(name="oak") returned: {"age": 65, "metres": 28}\n\n'
        "Question: How much taller is the oak than the elm?",
        "28 - 21",
    ),
    (
        'harvest(field="north") returned: 640\n\n'
        "Question: What will the north field give if it yields 5% less?",
        "640 - 640 * 5 / 100",
    ),
    (
        'flour(store="mill") returned: {"sacks": 36}\n\n'
        "Question: split the mill's flour between 4 bakers, how much each",
        "36 / 4",
    ),
)

COMPARING = _lesson(
    "Say which of the measures each question compares.",
    ("Measures: age, kg\nQuestion: is the boar or the ram heavier", "kg"),
    ("Measures: cost, litres\nQuestion: Red or blue, which is the cheaper tin?", "cost"),
    ("Measures: built, rooms\nQuestion: Which is bigger, the mill or the barn?", "rooms"),
)

TELLING = _lesson(
    "Answer each question briefly, from the results that come with it and from nothing else.",
    (
        'river(name="Elbe") returned: {"km": 1094, "mouth": "Cuxhaven"}\n'
        'tide(port="Hull") returned: "06:10"\n\n'
        "Question: how long is the elbe, and when's high tide in hull",
        "The Elbe is 1094 km long, and high tide in Hull is at 06:10.",
    ),
    (
        'set_kiln(degrees=900) returned: "ok"\n\nQuestion: Could you set the kiln to 900?',
        "Done. The kiln is set to 900 degrees.",
    ),
    (
        'peak(name="Etna") returned: {"metres": 3357}\n'
        'peak(name="Ida") returned: {"metres": 2456}\n'
        "Worked out: the answer is Ida.\n\n"
        "Question: Which is shorter, Etna or Ida?",
        "Ida is shorter.",
    ),
    (
        'paint(colour="red") returned: 14.5\nWorked out: 3 * 14.5 = 43.5\n\n'
        "Question: What do 3 tins of red come to?",
        "They come to 43.5.",
    ),
)
