"""A shop's support agent. Refunds and escalations wait for a person, even across restarts.

python examples/support_agent.py --user ada "How long do I have to return a tool?"
python examples/support_agent.py --user ada "Order A-117 arrived broken. Please refund it."
python examples/support_agent.py --resume RUN    # once a person has answered
"""

import argparse
import asyncio
import shlex
from pathlib import Path

from pydantic import BaseModel, Field

from journeyman import Agent, Context, Limits, ToolError, tool
from journeyman.home import home
from journeyman.knowledge import Citation, Knowledge
from journeyman.tools import ask_user

ORDERS = {  # in place of the shop's database
    "A-117": {"customer": "ada", "item": "hand plane", "euros": 89, "status": "delivered"},
    "A-204": {"customer": "ada", "item": "chisel set", "euros": 54, "status": "on its way"},
    "B-330": {"customer": "bo", "item": "tenon saw", "euros": 41, "status": "delivered"},
}


def receipt(order_id: str) -> Path:
    return home() / "examples" / f"refund-{order_id}.txt"


@tool(effect="read")
def get_order(ctx: Context, order_id: str) -> dict:
    """Look up one of the customer's orders, such as A-100."""
    if (order := ORDERS.get(order_id)) is None or order["customer"] != ctx.user:
        raise ToolError(f"This customer has no order {order_id}.")
    return order | {"refunded": receipt(order_id).exists()}


@tool(approval=True)
def refund(ctx: Context, order_id: str) -> str:
    """Refund an order in full."""
    if (order := get_order(ctx, order_id))["refunded"]:
        raise ToolError(f"{order_id} has been refunded already.")
    with receipt(order_id).open("x") as file:
        file.write(f"{order['euros']} euros to {ctx.user}\n")
    return f"Refunded {order['euros']} euros."


escalate = tool(ask_user, name="escalate", description="Put a question to the shop's staff.")


# The agent.
class Reply(BaseModel):
    citations: list[Citation] = Field(description="For each policy that the answer states.")
    answer: str = Field(description="What you tell the customer.")


async def support_agent(model=None) -> Agent[None, Reply]:
    policies = Knowledge(about="the shop's policies", trusted=True, search_first=True)
    await policies.add(Path(__file__).parent / "shop")
    return Agent(
        model,
        name="support",
        instructions="You help a tool shop's customers. State only policies that you can cite. "
        "Look an order up before you refund it. Escalate what you cannot settle.",
        tools=[policies, get_order, refund, escalate],
        output=Reply,
        memory=True,
        limits=Limits(usd=0.25, steps=12),
        journal=home() / "examples" / "support.db",
    )


# The command.
async def main(message: str | None, user: str, resume: str | None, model=None) -> None:
    agent = await support_agent(model)
    run = await (agent.resume(resume) if resume else agent.run(message, user=user))
    if run.status == "finished":
        print(
            run.output.answer,
            *(f"  [{c.source}] {c.quote}" for c in run.output.citations),
            sep="\n",
        )
        return
    for one in run.pending:
        answer = f"resolve {one.id} ANSWER" if one.kind == "question" else f"approve {one.id}"
        print(f"Waiting: {one.reason!r} {one.arguments}")
        print(f"  journeyman {answer} --journal {shlex.quote(str(agent.journal.path))}")
    print(f"Then run this again with --resume {run.id}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask the shop's support.")
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("message", nargs="?")
    either.add_argument("--resume", metavar="RUN")
    parser.add_argument("--user", default="ada")
    asyncio.run(main(**vars(parser.parse_args())))
