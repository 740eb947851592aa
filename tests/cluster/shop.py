"""The agents that the cluster's servers and workers load. Their folder is in SHOP_FOLDER."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from journeyman import Agent, Context, tool
from journeyman.testing import ScriptedModel, call

PAYMENTS = 3
FOLDER = Path(os.environ.get("SHOP_FOLDER", ""))


async def pay(ctx: Context, number: int) -> str:
    await asyncio.sleep(0.2)
    with open(FOLDER / "ledger", "a") as ledger:
        ledger.write(f"{ctx.run_id.rpartition(':')[2]} {number}\n")
    await asyncio.sleep(0.2)
    return "paid"


def paid(request):
    return sum(hasattr(message, "call_id") for message in request.messages)


async def next_payment(request):
    await asyncio.sleep(1)
    return call("pay", number=paid(request)) if paid(request) < PAYMENTS else "Done."


class TwoHalves(ScriptedModel):
    """Says the prompt back, and ends the reply once a file of the name "go" is there."""

    async def complete(self, request):
        request.listener.text(half := request.messages[-1].text)
        while not (FOLDER / "go").exists():
            await asyncio.sleep(0.05)
        return await ScriptedModel(f"{half} The end.").complete(replace(request, listener=None))


def agent(name, reply, **options):
    return Agent(ScriptedModel(reply, repeat=True), name=name, **options)


payer = agent("payer", next_payment, tools=[pay])
talker = Agent(TwoHalves(), name="talker")
asker = agent(
    "asker",
    lambda request: "Done." if paid(request) else call("pay", number=0),
    tools=[tool(pay, approval=True)],
)
learner = agent(
    "learner",
    lambda request: "Noted." if paid(request) else call("remember", fact="Is vegetarian."),
    memory=True,
)
