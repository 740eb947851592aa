"""Each student's answers, in a SQLite file under JOURNEYMAN_HOME."""

import sqlite3
from contextlib import closing
from typing import Literal, get_args

from journeyman import Context, tool
from journeyman.home import home

Topic = Literal["arithmetic", "fractions", "percentages", "equations", "geometry"]
RECENT = 5


def execute(statement: str, *values: object) -> list[tuple]:
    home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "tutor.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS answers (key UNIQUE, student, topic, correct)")
        return db.execute(statement, values).fetchall()


@tool(effect="idempotent")
def record_answer(ctx: Context, topic: Topic, correct: bool) -> str:
    """Record whether the student's answer to one question was correct."""
    # After a crash the call is repeated with the same key, and so counts once.
    execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", ctx.key, ctx.user, topic, correct)
    return f"Recorded. {topic}: {progress(ctx)[topic]}"


@tool(effect="read")
def progress(ctx: Context) -> dict[str, str]:
    """How the student's latest answers went in each topic."""
    rows = execute("SELECT topic, correct FROM answers WHERE student IS ? ORDER BY rowid", ctx.user)
    report = {}
    for topic in get_args(Topic):
        marks = [correct for name, correct in rows if name == topic][-RECENT:]
        report[topic] = f"{sum(marks)} of {len(marks)} correct" if marks else "not begun"
    return report
