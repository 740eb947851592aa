"""A day-by-day itinerary from the forecast, checked against constraints in code.

python examples/trip_planner.py Lisbon --days 3 --budget 120 --likes "tiles, seafood, walking"
"""

import argparse
import asyncio
import datetime
import re
import sys

from pydantic import BaseModel, Field

from journeyman import Agent, JourneymanError, step, workflow
from journeyman.patterns import refine
from journeyman.tools import Weather


class Activity(BaseModel):
    what: str = Field(min_length=1)
    outdoors: bool
    euros: int = Field(ge=0)


class Day(BaseModel):
    date: datetime.date
    activities: list[Activity] = Field(min_length=1, max_length=3)


class Itinerary(BaseModel):
    days: list[Day]


def wet_days(forecast: str, days: int) -> dict[str, bool]:
    """Whether each date is likely to be wet."""
    wet = {}
    for date, outlook in re.findall(r"(?m)^\w+ (\d{4}-\d\d-\d\d): (.*)", forecast):
        if not (chance := re.search(r"(\d+)% chance", outlook)):
            raise ValueError(f"The forecast for {date} gives no chance of rain: {outlook}")
        wet[date] = int(chance[1]) >= 50
    if len(wet) != days:
        raise ValueError(f"The forecast covers {len(wet)} days, not {days}.")
    return wet


def faults(plan: Itinerary, wet: dict[str, bool], budget: int) -> list[str]:
    activities = [(str(day.date), one) for day in plan.days for one in day.activities]
    found = [
        f"{date} is wet, so replace {one.what!r} with something indoors."
        for date, one in activities
        if one.outdoors and wet.get(date)
    ]
    if [str(day.date) for day in plan.days] != list(wet):
        found.append(f"Plan exactly these days, in order: {', '.join(wet)}.")
    if (cost := sum(one.euros for _, one in activities)) > budget:
        found.append(f"It costs {cost} euros, and the budget is {budget}.")
    if len({one.what.casefold() for _, one in activities}) < len(activities):
        found.append("No activity may come twice.")
    return found


def trip_planner(model=None, weather: Weather | None = None):
    forecast = step((weather or Weather()).forecast)
    planner = Agent(model, name="planner", instructions="You plan trips.", output=Itinerary)

    @workflow
    async def plan_trip(place: str, days: int, budget: int, likes: str) -> Itinerary:
        outlook = await forecast(place, days)
        wet = wet_days(outlook, days)
        task = (
            f"Plan {days} days in {place} for someone who likes {likes}, for at most {budget} "
            f"euros in all. Stay indoors when the chance of precipitation is 50% or more.\n\n"
            f"The forecast for {outlook}"
        )
        return await refine(task, planner, lambda plan: faults(plan, wet, budget))

    return plan_trip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Plan a trip that starts today.")
    parser.add_argument("place")
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--budget", type=int, default=150, help="euros for all activities")
    parser.add_argument("--likes", default="museums, food and walking")
    try:
        itinerary = asyncio.run(trip_planner()(**vars(parser.parse_args())))
    except JourneymanError as error:
        sys.exit(str(error))
    for day in itinerary.days:
        print(f"{day.date:%a %d %b}:", "; ".join(f"{a.what} (€{a.euros})" for a in day.activities))
