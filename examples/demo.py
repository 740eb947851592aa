"""An agent answers a question that needs two tools, with no API key. Run it with `make demo`."""

import asyncio

from journeyman import Agent, ToolError, tool
from journeyman.events import TextDelta, ToolFinished, ToolStarted
from journeyman.tools import calculator

STOCK = {"hammer": 37, "saw": 12, "chisel": 58}


@tool(effect="read")
def count_stock(item: str) -> int:
    """Count how many of an item the workshop has in stock."""
    for name, count in STOCK.items():
        if name in item.lower():
            return count
    raise ToolError(f"The workshop stocks only: {', '.join(STOCK)}.")


async def main() -> None:
    agent = Agent("local", tools=[count_stock, calculator])
    question = "How many chisels are in stock, and what is 1284 * 37?"
    print(question)
    async for event in agent.stream(question):
        match event:
            case ToolStarted():
                print(f"  call    {event.name} {event.arguments}")
            case ToolFinished():
                print(f"  result  {event.result.name}: {event.result.text}")
            case TextDelta():
                print(event.text, end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main())
