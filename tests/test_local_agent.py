"""An agent on the real SmolLM2-1.7B."""

import runpy
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from journeyman import Agent
from journeyman.events import ToolFinished

pytestmark = pytest.mark.heavy
DEMO = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "demo.py"))
MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
TOOLS = [DEMO["count_stock"], DEMO["calculator"]]


def results(run):
    return [event.result.text for event in run.events if isinstance(event, ToolFinished)]


async def test_the_demo_answers_through_two_tools(capsys):
    await DEMO["main"]()
    shown = capsys.readouterr().out
    assert "result  count_stock: 58\n" in shown
    assert "result  calculator: 47508\n" in shown
    answer = shown.rpartition("  result  ")[2].partition("\n")[2]
    assert "58" in answer
    assert "47508" in answer.replace(",", "")


async def test_a_question_that_needs_no_tool_gets_none():
    run = await Agent(MODEL, tools=TOOLS).run("What is the capital of Japan?")
    assert results(run) == []
    assert "Tokyo" in run.output


async def test_typed_output_follows_a_tool_call():
    class Stock(BaseModel):
        item: Literal["hammer", "saw", "chisel"]
        count: int

    run = await Agent(MODEL, tools=TOOLS, output=Stock).run("How many saws are in stock?")
    assert results(run) == ["12"]
    assert run.output == Stock(item="saw", count=12)
