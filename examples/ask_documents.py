"""An agent answers from a folder of documents, with a checked source and no API key.

Run it with `make demo`, or give it a question of your own.
"""

import asyncio
import sys
from pathlib import Path

from journeyman import Agent
from journeyman.knowledge import Answer, Knowledge


async def main(question: str) -> None:
    handbook = Knowledge(search_first=True)
    print(await handbook.add(Path(__file__).parent / "handbook"))
    print(f"\n{question}\n", flush=True)
    agent = Agent("local", tools=[handbook], output=Answer)
    print(await agent(question))


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "How long can I stay home after my baby is born?"))
