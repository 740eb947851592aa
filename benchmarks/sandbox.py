"""Counts the input tokens that code mode saves.

python benchmarks/sandbox.py
"""

import asyncio
import json

from huggingface_hub import hf_hub_download
from pydantic import BaseModel
from tokenizers import Tokenizer

from journeyman import Agent, tool
from journeyman.testing import ScriptedModel, call
from journeyman.tools import CodeMode

TASK = "What do the unpaid orders of customer 7 come to?"
IDS = [f"A-{100 + n}" for n in range(19)]
PROGRAM = """orders = [await get_order(id) for id in await list_orders(7)]
sum(order["total"] for order in orders if not order["paid"])"""


class Order(BaseModel):
    id: str
    placed: str
    city: str
    items: list[str]
    total: float
    paid: bool


@tool(effect="read")
async def list_orders(customer: int) -> list[str]:
    """The ids of a customer's orders."""
    return IDS


@tool(effect="read")
async def get_order(id: str) -> Order:
    """Look up an order."""
    n = IDS.index(id)
    items = ["green tea", "teapot", "two cups"][: n % 3 + 1]
    placed = f"2026-03-{n + 1:02}"
    return Order(id=id, placed=placed, city="Lyon", items=items, total=12.5 * n, paid=n % 2 == 0)


async def input_tokens(tokenizer, tools, *script):
    """Of all requests. Only content counts, since each provider frames messages in its own way."""
    model = ScriptedModel(*script, "They come to 1012.50.")
    run = await Agent(model, tools=tools).run(TASK)
    assert not any(getattr(message, "error", False) for message in run.messages)
    texts = []
    for request in model.requests:
        texts += [f"{t.name} {t.description} {json.dumps(t.schema)}" for t in request.tools]
        for message in request.messages:
            texts.append(message.text)
            texts += [f"{c.name} {json.dumps(c.arguments)}" for c in getattr(message, "calls", ())]
    return sum(len(tokenizer.encode(text).ids) for text in texts), len(model.requests)


async def main():
    tools = [list_orders, get_order]
    file = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(file).compile()
    first, rest = call("list_orders", customer=7), [call("get_order", id=id) for id in IDS]
    coded = await input_tokens(tokenizer, [CodeMode(tools)], call("run_code", code=PROGRAM))
    for label, (tokens, requests) in {
        "code mode": coded,
        "call by call": await input_tokens(tokenizer, tools, first, *rest),
        "19 calls in one reply": await input_tokens(tokenizer, tools, first, rest),
    }.items():
        print(f"{label}: {tokens:,} input tokens in {requests} requests, {tokens / coded[0]:.1f}x")


if __name__ == "__main__":
    asyncio.run(main())
