"""The appointment book, in a SQLite file under JOURNEYMAN_HOME.

The patient is the run's user, and never a name from the model, so nobody reaches another's visits.
"""

import re
import sqlite3
from contextlib import closing
from datetime import date, datetime, time

from pydantic import NaiveDatetime

from journeyman import Context, ToolError, tool
from journeyman.home import home

HOURS = (9, 10, 11, 13, 14, 15)


def execute(statement: str, *values: object) -> list[str]:
    home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "clinic.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS visits (start PRIMARY KEY, patient, reason)")
        return [row[0] for row in db.execute(statement, values)]


def times(day: date) -> list[str]:
    starts = (datetime.combine(day, time(hour)) for hour in HOURS if day.weekday() < 5)
    return [start.isoformat() for start in starts if start > datetime.now()]


@tool(effect="read")
def free_times(day: date) -> list[str]:
    """The times that can be booked on one day."""
    taken = execute("SELECT start FROM visits WHERE date(start) = ?", day.isoformat())
    return [start for start in times(day) if start not in taken]


@tool(effect="read")
def my_appointments(ctx: Context) -> list[str]:
    """This patient's appointments."""
    return execute("SELECT start FROM visits WHERE patient IS ? ORDER BY start", ctx.user)


@tool(effect="idempotent")
def book(ctx: Context, start: NaiveDatetime, reason: str) -> str:
    """Book one of the free times for this patient."""
    if (when := start.isoformat()) in times(start.date()):
        execute("INSERT OR IGNORE INTO visits VALUES (?, ?, ?)", when, ctx.user, reason)
    if when not in my_appointments(ctx):
        raise ToolError("That time is not free. See free_times.")
    return f"Booked for {start:%A %d %B %Y at %H:%M}."


def cancel(ctx: Context, start: NaiveDatetime) -> str:
    """Cancel one of this patient's appointments."""
    if start.isoformat() not in my_appointments(ctx):
        raise ToolError("This patient has no appointment then. See my_appointments.")
    execute("DELETE FROM visits WHERE start = ? AND patient IS ?", start.isoformat(), ctx.user)
    return "Cancelled."


def emergency(text: str) -> str | None:
    """A few phrases that must not wait for a model. This is no triage."""
    if re.search(r"(?i)chest pain|can(no|.)?t breathe|unconscious|overdose|suicid|stroke", text):
        return "This may be an emergency. Call your emergency number now."
    return None
