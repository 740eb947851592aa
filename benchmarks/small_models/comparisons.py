"""How often the answer to a comparison names the winner, given the right results.

python benchmarks/small_models/comparisons.py
"""

import asyncio
import json
import random
from itertools import permutations

import ablations
import worlds as w
from scoring import perform

from journeyman import Settings
from journeyman.messages import Assistant, Call, ToolResult, User
from journeyman.model import ModelCall

FORMS = [
    ("get_price", "product", w.PRODUCTS, None, "Which costs less, the %s or the %s?", min),
    ("get_weather", "city", w.CITIES, "temp_c", "Is it colder in %s or %s?", min),
    ("book_details", "title", w.BOOKS, "pages", "Which book is longer, %s or %s?", max),
    ("fines_owed", "member_id", w.MEMBERS, None, "who owes less, %s or %s", min),
    ("get_stock", "product", w.PRODUCTS, None, "Do we have more of the %s or the %s?", max),
]


async def is_right(model, form, pair) -> bool:
    name, parameter, _, field, question, best = form
    calls = tuple(Call(one, name, {parameter: one}) for one in pair)
    found = {call.id: perform(name, call.arguments)["result"] for call in calls}
    results = [ToolResult(one, name, json.dumps(found[one])) for one in pair]
    messages = [User(question % pair), Assistant(calls=calls), *results]
    reply = await model.complete(ModelCall(model, messages, settings=Settings(max_tokens=500)))
    said = reply.message.text.lower()
    named = sorted(
        (one for one in pair if one.lower() in said), key=lambda x: said.index(x.lower())
    )
    return named[:1] == [best(pair, key=lambda one: found[one][field] if field else found[one])]


async def main() -> None:
    dice = random.Random(1)
    cases = [(f, pair) for f in FORMS for pair in dice.sample(list(permutations(f[2], 2)), 4)]
    for name in ("everything", "no_comparison"):
        right = [await is_right(getattr(ablations, name), *case) for case in cases]
        print(f"{name}: {sum(right)} of {len(right)}")


if __name__ == "__main__":
    asyncio.run(main())
