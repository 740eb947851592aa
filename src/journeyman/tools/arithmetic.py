"""The calculator."""

from journeyman.arithmetic import work_out
from journeyman.toolkit import tool


@tool(effect="read")
async def calculator(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers with + - * / ^ %, brackets and functions such as sqrt, log and round.
    """
    return work_out(expression)
