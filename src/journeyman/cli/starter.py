"""`init`: a small working project."""

from pathlib import Path

import click

from journeyman.agent_schema import json_schema
from journeyman.cli.terminal import typed, write
from journeyman.errors import UsageError

_FILES = {
    "agent.yaml": """\
# yaml-language-server: $schema=agent.schema.json
name: shop
# With no model here, JOURNEYMAN_MODEL or else the local one answers. Keys go in .env.
# model: anthropic:claude-sonnet-5-6
instructions: You answer questions about orders. Look an order up before you answer.
tools:
  - tools.py:get_order
limits:
  steps: 10
""",
    "tools.py": '''\
from journeyman import ToolError, tool

ORDERS = {"A-117": "shipped on Monday", "A-118": "being packed"}


@tool(effect="read")
def get_order(order_id: str) -> str:
    """Look up the status of an order.

    Args:
        order_id: Such as A-100.
    """
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return f"Order {order_id}: {ORDERS[order_id]}."
''',
    "test_agent.py": """\
from pathlib import Path

from journeyman import Agent
from journeyman.testing import ScriptedModel, call


def test_the_model_is_told_the_status_of_the_order():
    model = ScriptedModel(call("get_order", order_id="A-117"), "It has shipped.")
    agent = Agent.from_file(Path(__file__).parent / "agent.yaml", model=model)
    agent.run_sync("Where is order A-117?")
    assert model.requests[-1].messages[-1].text == "Order A-117: shipped on Monday."
""",
    "cases.yaml": """\
- description: Looks an order up
  input: What is the status of order A-117?
  tools_called: [get_order]
  expected_elements: [Monday]
""",
    ".gitignore": ".env\n__pycache__/\n",
}


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write an agent file, a tool, a test and an evaluation into FOLDER. Nothing is replaced."""
    files = {**_FILES, "agent.schema.json": json_schema()}
    if (folder / ".gitignore").exists():
        del files[".gitignore"]
    if taken := [name for name in files if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} exists already, so nothing was written.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        with open(folder / name, "x", encoding="utf-8") as file:
            file.write(text)
    write(f"Wrote {', '.join(files)}. Try:\n")
    if folder != Path():
        write(f"  {typed('cd', folder)}")
    write("  journeyman chat --agent agent.yaml")
    write("  journeyman eval cases.yaml --agent agent.yaml")
    write("  pytest")
