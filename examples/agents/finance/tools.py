"""The finance adviser's tools. All are reads, and the transactions are made up."""

import csv
import re
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import Field

from journeyman import ToolError, tool

Money = Annotated[float, Field(ge=0)]
Percent = Annotated[float, Field(ge=0, le=100, description="For a year: 5 means 5%.")]
Years = Annotated[int, Field(ge=1, le=100)]


@tool(effect="read")
def spending(month: str) -> dict[str, Decimal]:
    """The user's spending in one month, by category.

    Args:
        month: As YYYY-MM.
    """
    with open(Path(__file__).parent / "transactions.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    for row in rows:
        if row["date"][:7] == month:
            totals[row["category"]] += Decimal(row["amount"])
    if not totals:
        known = ", ".join(sorted({row["date"][:7] for row in rows}))
        raise ToolError(f"There is nothing for {month}. The months are {known}.")
    return {**totals, "total": sum(totals.values(), Decimal())}


@tool(effect="read")
def loan_payment(amount: Money, interest: Percent, years: Years) -> str:
    """The monthly payment on a loan with a fixed rate."""
    rate, months = interest / 1200, years * 12
    payment = amount * rate / (1 - (1 + rate) ** -months) if rate else amount / months
    return f"{payment:.2f} a month, with {payment * months - amount:.2f} of interest in all."


@tool(effect="read")
def savings_growth(monthly: Money, interest: Percent, years: Years, start: Money = 0) -> str:
    """What savings grow to, with a deposit at the end of each month."""
    balance = start
    for _ in range(years * 12):
        balance = balance * (1 + interest / 1200) + monthly
    return f"{balance:.2f}, of which {start + monthly * years * 12:.2f} was paid in."


def no_card_numbers(text: str) -> str | None:
    if re.search(r"\b(\d{4}[ -]?){3}\d{4}\b", text):
        return "That looks like a card number, which is never needed here."
    return None
