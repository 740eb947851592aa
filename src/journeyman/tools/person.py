"""Asking a person, which is also how an agent escalates."""

from journeyman.gates import Question
from journeyman.toolkit import tool


@tool(effect="read")
async def ask_user(question: str) -> str:
    """Ask a person for something that only they know or can decide, and wait for the answer."""
    raise Question(question)
