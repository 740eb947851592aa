"""Checks a request, routes it, and writes a real event to an .ics file.

python examples/calendar_assistant.py "Set up a design review with Ada next Tuesday at 2pm"
python examples/calendar_assistant.py "Move the design review to Friday at 10:30"
"""

import argparse
import asyncio
import re
from datetime import datetime, time, timedelta

from dateutil.parser import parse
from pydantic import BaseModel, Field

from journeyman import Agent, Context, step, workflow
from journeyman.errors import Blocked, StepFailed
from journeyman.guards import prompt_injection
from journeyman.patterns import Stopped, by_keywords, by_model, chain, fan_out, route
from journeyman.tools import Calendar


class Event(BaseModel):
    title: str = Field(min_length=1, description="The name of the event alone.")
    when: str = Field(description="The (new) day and time, in the request's own words.")
    participants: list[str]


def resolve(words: str, now: datetime) -> datetime | Stopped:
    """Models miscount days, so code does it. "Next Tuesday" is the first one after today."""
    unclear = Stopped(f"When is {words!r}? Give a day and a time, as in 'Friday at 2pm'.")
    text = words.lower().replace("noon", "12:00")
    day, times = re.subn(r"(at )?\b\d\d?((:\d\d)? ?[ap]\.?m\b\.?|:\d\d\b)", "", text)
    if times != 1 or not re.fullmatch(r"[ ,]*\w[\w ,]*", day):  # 04/05 can be read two ways
        return unclear
    if re.search(r"\b[1-6]:\d\d(?! ?[ap]\.?m)", text):  # 2:30 is rarely meant as at night
        return unclear
    weekday = re.search(r"\b(mon|tue|wed|thu|fri|sat|sun)", day)
    if not (weekday or re.search(r"today|tomorrow|\b\d\d?(?!\d)", day)):  # only a month
        return unclear
    first = now.date() + timedelta(days=bool(re.search(r"\b(next|tomorrow)\b", text)))
    try:
        plain = re.sub(r"\b(next|this|today|tomorrow)\b", "", text)
        start = parse(plain, default=datetime.combine(first, time()))
    except (ValueError, OverflowError):
        return unclear
    if weekday and weekday[1] != f"{start:%a}".lower():
        return Stopped(f"{start:%d %B %Y} is a {start:%A}. Which day is meant?")
    return start if start.timestamp() > now.timestamp() else Stopped(f"{start:%c} is in the past.")


def calendar_assistant(file: str = "calendar.ics", model=None):
    calendar = Calendar(file, untrusted=False)  # only this assistant writes to it
    create, change = step(calendar.create_event), step(calendar.change_event)
    find = step(calendar.list_events)
    topic = by_model(calendar="Adding an event to a calendar, or moving one", model=model)
    injection = prompt_injection(model)
    extract = Agent(model, name="extract", instructions="Extract the event.", output=Event)
    confirm = Agent(model, name="confirm", instructions="Confirm this to the user in a sentence.")
    choosers = [
        by_keywords(change=["move", "reschedule", "postpone"], new=["add", "book", "set up"]),
        by_model(new="Add a new event", change="Move an existing event", model=model),
    ]

    async def add(event: Event, start: datetime) -> str:
        return await create(event.title, start.isoformat(), participants=event.participants)

    async def move(event: Event, start: datetime, now: datetime) -> str | Stopped:
        listed = await find(str(now.date()), str(now.date() + timedelta(365)), event.title)
        if len(ids := re.findall(r"(?m)^  id: (.*)", listed)) != 1:
            return Stopped(f"{len(ids)} coming events match {event.title!r}, and one must.")
        return await change(ids[0], start=start.isoformat())

    @workflow
    async def assist(ctx: Context, request: str, now: datetime) -> str:
        async def is_safe(text: str) -> bool:
            try:
                await injection(ctx, text)
            except Blocked:
                return False
            return True

        def booking(save):
            async def resolve_and_save(event: Event) -> str | Stopped:
                start = resolve(event.when, now)
                saved = start and await save(event, start)
                try:
                    return saved and f"{await confirm(f'{event.title}. {saved}')}\n[{saved}]"
                except StepFailed:  # after an error, the user would book it again
                    return saved

            return (
                chain(extract)
                .gate(lambda event: event.when.lower() in request.lower(), "When should it be?")
                .then(resolve_and_save)
            )

        routes = {"new": booking(add), "change": booking(lambda *both: move(*both, now))}
        unsure = Stopped("Is that a new event, or a change to one?")
        result = await (
            chain(lambda text: fan_out(text, topic=topic, safe=is_safe))
            .gate(lambda found: found["safe"], "That may be an injection.")
            .gate(lambda found: found["topic"] == "calendar", "That seems no calendar request.")
            .then(lambda _: route(request, routes, by=choosers, default=lambda _: unsure))
        )(request)
        return f"Nothing was changed. {result.reason}" if isinstance(result, Stopped) else result

    return assist


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Add or move an event.")
    parser.add_argument("request")
    parser.add_argument("--file", default="calendar.ics")
    given = parser.parse_args()
    print(asyncio.run(calendar_assistant(given.file)(given.request, datetime.now())))
