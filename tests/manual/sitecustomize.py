"""The stand-in for every model in the manual's examples.

Python loads this file by itself in each process that has this folder on its path, so the examples
and the `journeyman` command run as they are written.
"""

import sys

from journeyman.messages import Assistant, ToolResult, User
from journeyman.model import Model
from journeyman.testing import ScriptedModel, call

BROKEN = call("search_documents", query="broken item")
HOLIDAY = call("search_documents", query="days of holiday")
PRIMES = "sum(n for n in range(2, 100) if all(n % d for d in range(2, n)))"
QUOTE = {"source": "time-off.md", "quote": "28 days of paid holiday"}


def refund(order):
    calls = [call(name, order_id=order) for name in ("get_order", "refund")]
    return [BROKEN, *calls, f"Order {order} is refunded."]


# The replies to a prompt that holds these words, one for each request of the run.
SCRIPTS = {
    "17% of 2,340": [call("calculator", expression="17% of 2,340"), "It is 397.8."],
    "Where is order A-117": [call("get_order", order_id="A-117"), "It was delivered."],
    "A-117 arrived broken": refund("A-117"),
    "A-118 arrived broken": refund("A-118"),
    "Refund $250": [call("refund", order_id="A-117", dollars=250), "It is refunded."],
    "Remember that I": [call("remember", fact="Prefers to be called Dr Lovelace."), "I will."],
    "Remember that my": [call("remember", fact="Their dog is called Biscuit."), "I will."],
    "Add a saw": [call("add_item", item="saw"), "It is added."],
    "days of holiday": [HOLIDAY, {"text": "28 days.", "citations": [QUOTE]}],
    "primes below": [call("run_python", code=PRIMES), lambda asked: asked.messages[-1].text],
    "Chart the units": [call("run_python", code="print(open('sales.csv').read())"), "Done."],
    "in my notes": [call("list_directory", path="."), "They are empty."],
    "to-do": [call("add_todo", text="Buy nails"), "It is on the list."],
    "How many orders": [call("query_database", sql="SELECT 1"), "One."],
    "charged twice": [call("transfer_to_billing"), "I will look at the invoice."],
    "largest city": [{"name": "Oslo", "people": 700}, {"name": "Oslo", "people": 700_000}],
    "Lunch with Ada": [{"title": "Lunch with Ada", "confidence": 0.9}],
}


def simplest(schema, root):
    """A value that fits a JSON schema, and that takes the first of any choices."""
    if "$ref" in schema:
        return simplest(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if "anyOf" in schema:
        return simplest(schema["anyOf"][0], root)
    if schema.get("type") == "object":
        return {name: simplest(one, root) for name, one in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        is_records = schema["items"].keys() & {"$ref", "properties"}
        return [simplest(schema["items"], root)] if is_records else []
    return {"boolean": True, "integer": 1, "number": 1}.get(schema.get("type"), "text")


def next_line(request):
    for message in request.messages:
        if isinstance(message, ToolResult) and message.error:
            raise AssertionError(f"A tool of the example failed: {message.text}")
    replies = 0
    for message in reversed(request.messages):
        replies += isinstance(message, Assistant)
        for words, script in SCRIPTS.items():
            if isinstance(message, User) and words in message.text and replies < len(script):
                return line(request) if callable(line := script[replies]) else line
    return simplest(request.output, request.output) if request.output else "A stand-in's answer."


async def complete(self, request):
    return await ScriptedModel(next_line).complete(request)


async def load(self):
    pass


def stand_in(cls):
    if cls.__module__.startswith("journeyman.models"):
        cls.complete, cls.load = complete, load


def stay_on_this_machine(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        raise PermissionError(f"An example of the manual tried to reach {host}.")


Model.__init_subclass__ = classmethod(stand_in)
sys.addaudithook(stay_on_this_machine)
