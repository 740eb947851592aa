"""A weather adviser in three stages.

python examples/weather_adviser.py rules "Light rain, 9°C"
python examples/weather_adviser.py memory "Clear, 21°C"    # and later "Windy, 8°C"
python examples/weather_adviser.py live "Do I need an umbrella in Paris tomorrow?"
"""

import argparse
import asyncio
import re

from journeyman import Agent, Limits
from journeyman.home import home
from journeyman.patterns import by_model, reflex, route
from journeyman.tools import Weather

ADVISE = "You advise on what to wear and bring for the weather, in two sentences at most."


def celsius(text: str) -> float:
    """Not a number, which passes no comparison, if the text has no temperature."""
    text = re.sub(r"(?i)[−–]|minus ", "-", text)
    if not (found := re.search(r"(?i)(?<![\d°CF])(-?\d+(?:[.,]\d+)?) ?°? ?([CF])\b", text)):
        return float("nan")
    degrees = float(found[1].replace(",", "."))
    return degrees if found[2] in "Cc" else (degrees - 32) / 1.8


async def rules(observation: str, model=None) -> str:
    """Stage 1: the model is asked only when no rule applies."""
    adviser = Agent(model, instructions=ADVISE)
    table = [
        (r"\b(no|not|without)\b", adviser),  # "no rain" is beyond a keyword
        (r"\b(thunder|hail)", "Stay indoors until it has passed."),
        (lambda text: celsius(text) <= 0, "Wear a warm coat, and watch for ice."),
        (r"\b(rain|drizzle|shower)", "Take an umbrella."),
        (lambda text: celsius(text) >= 30, "Dress lightly, and carry water."),
    ]
    return await reflex(observation, table, otherwise=adviser)


async def memory(observation: str, model=None) -> str:
    """Stage 2: observations are one conversation in a file, so they outlast the process."""
    adviser = Agent(
        model,
        instructions=f"{ADVISE} If there was an earlier observation, first say what has changed.",
        limits=Limits(turns=6),
        journal=home() / "examples" / "weather.db",
    )
    return (await adviser.run(f"Observation: {observation}", conversation="observations")).output


async def live(question: str, model=None, weather: Weather | None = None) -> str:
    """Stage 3: it looks the weather up, and talks of nothing else."""
    adviser = Agent(
        model,
        instructions=f"{ADVISE} Look the weather up first. If that fails, say so.",
        tools=[weather or Weather()],
    )
    topic = by_model(weather="The weather, and what to wear or do in it", model=model)
    decline = "I can only help with the weather."
    return await route(question, {"weather": adviser}, by=topic, default=lambda _: decline)


if __name__ == "__main__":
    stages = {"rules": rules, "memory": memory, "live": live}
    parser = argparse.ArgumentParser(description="Advice for the weather.")
    parser.add_argument("stage", choices=stages)
    parser.add_argument("text")
    given = parser.parse_args()
    print(asyncio.run(stages[given.stage](given.text)))
