"""Writes the reference pages from the code: python docs/make_reference.py"""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from journeyman import Tool
from journeyman.cli import main
from journeyman.model import Model

# Each public module, with the page that explains it.
MODULES = {
    "journeyman": "agents",
    "journeyman.errors": "agents",
    "journeyman.messages": "architecture",
    "journeyman.events": "architecture",
    "journeyman.models": "models",
    "journeyman.middleware": "models",
    "journeyman.tools": "tools",
    "journeyman.guards": "safety",
    "journeyman.memory": "memory",
    "journeyman.knowledge": "knowledge",
    "journeyman.index": "knowledge",
    "journeyman.patterns": "patterns",
    "journeyman.testing": "testing",
    "journeyman.replay": "testing",
    "journeyman.evals": "evaluation",
    "journeyman.observers": "debugging",
    "journeyman.server": "server",
    "journeyman.cluster": "cluster",
}
# What users are given, or subclass, beside a module's own names.
ALSO = {
    "journeyman": ["journeyman.workflows:Workflow"],
    "journeyman.models": [
        *("journeyman.model:Model", "journeyman.model:Reply"),
        "journeyman.models.remote:RemoteModel",
    ],
}
# Public only to the package's other modules.
PLUMBING = {
    *("needs_extra", "Journal.of", "Journal.interject", "Journal.history", "Run.__init__"),
    *("ModelCall.memo", "ModelCall.about", "ModelCall.each_once", "Guard.__call__"),
    *("Tool.check_names", "Tool.wants_approval", "Tool.invoke", "Workflow.__init__"),
}
HOOKS = {"tools", "reminder", "middleware", "job", "job_for"}  # what the loop and the server call
NOTE = "Written from the code by `python docs/make_reference.py`."
Function = ast.FunctionDef | ast.AsyncFunctionDef


def public(name: str) -> Iterator[tuple[str, Any]]:
    module = importlib.import_module(name)
    own = [key for key, one in vars(module).items() if getattr(one, "__module__", "") == name]
    for key in getattr(module, "__all__", own):
        if not key.startswith("_") and key not in PLUMBING:
            yield key, getattr(module, key)
    for home, _, key in (one.partition(":") for one in ALSO.get(name, ())):
        yield key, getattr(importlib.import_module(home), key)


def is_example(paragraph: str) -> bool:
    try:
        ast.parse(textwrap.dedent(paragraph))
    except SyntaxError:
        return paragraph.startswith("    ")
    return True


def prose(docstring: str | None) -> list[str]:
    """A docstring's paragraphs and arguments as Markdown. Examples are on the other pages."""
    found = []
    for paragraph in filter(None, (docstring or "").split("\n\n")):
        if paragraph.startswith(("Args:", "Attributes:")):
            items = re.split(r"\n {4}(?=\S)", paragraph)[1:]
            pairs = (" ".join(item.split()).partition(": ") for item in items)
            found.append("\n".join(f"- `{name}`: {text}" for name, _, text in pairs))
        elif not is_example(paragraph):
            found.append(" ".join(paragraph.split()))
    return found


def signature(name: str, node: Function) -> str:
    node.args.args = [one for one in node.args.args if one.arg not in ("self", "cls")]
    node.args.posonlyargs = [one for one in node.args.posonlyargs if one.arg != "self"]
    result = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    if any("property" in ast.unparse(one) for one in node.decorator_list):
        return f"`{name}{result.replace(' ->', ':')}`"
    wait = "await " if isinstance(node, ast.AsyncFunctionDef) else ""
    arguments = re.sub(r"(: [^=]*?)=", r"\1 = ", ast.unparse(node.args))
    return f"`{wait}{name}({arguments}){result}`"


def definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def describe_class(name: str, cls: Any) -> list[str]:
    node = definition(cls)
    shared = [definition(one) for one in cls.__bases__ if one.__name__ == "Runnable"]
    members = {
        one.name if isinstance(one, Function) else ast.unparse(one.target): one
        for owner in (node, *shared)
        for one in owner.body
        if isinstance(one, Function | ast.AnnAssign)
    }
    parents = [f"`{one.__name__}`" for one in cls.__bases__ if issubclass(one, Exception)]
    lines = [f"A kind of {' and '.join(parents)}."] if parents else []
    is_model = issubclass(cls, Model) and cls is not Model  # its other methods are its codec
    if ("__init__" in members or is_model) and f"{name}.__init__" not in PLUMBING:
        owner = next(one for one in cls.__mro__ if "__init__" in vars(one))
        own = signature(name, definition(cls.__init__))
        lines.append(own if owner is cls else f"It takes the arguments of `{owner.__name__}`.")
    lines += prose(ast.get_docstring(node))
    listed = []
    for key, member in members.items():
        hidden = key.startswith("_") and key != "__call__"
        if hidden or is_model or f"{name}.{key}" in PLUMBING:
            continue
        if isinstance(member, ast.AnnAssign):
            field = re.sub(r" = field\(.*", "", ast.unparse(member))
            if any(f"- `{key}`: " in one for one in lines):
                lines = [one.replace(f"- `{key}`: ", f"- `{field}` ") for one in lines]
            elif "ClassVar" not in field:
                listed.append(f"- `{field}`")
        elif key not in HOOKS:
            about = [one for one in prose(ast.get_docstring(member)) if not one.startswith("- ")]
            listed.append(" ".join([f"- {signature(key, member)}", *about]))
    return [*lines, "\n".join(listed)]


def describe(name: str, thing: Any) -> list[str]:
    if inspect.isclass(thing):
        return describe_class(name, thing)
    if inspect.isfunction(thing):
        node = definition(thing)
        return [signature(name, node), *prose(ast.get_docstring(node))]
    if isinstance(thing, Tool):
        about = " ".join(thing.spec.description.partition("\n\n")[0].split())
        return [f"A tool, with the effect `{thing.effect}`. {about}"]
    return []


def library() -> Iterator[str]:
    yield from ("# Reference: the library", NOTE)
    yield ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    seen = set()
    for module, page in MODULES.items():
        yield from (f"## `{module}`", f"Explained in [{page}.md]({page}.md).")
        for name, thing in public(module):
            if id(thing) not in seen and (lines := describe(name, thing)):
                seen.add(id(thing))
                yield from (f"### `{name}`", *lines)


def commands(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name in group.list_commands(parent):
        command: Any = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        yield f"## `{context.command_path}`"
        if isinstance(command, click.Group):
            yield from (*prose(inspect.cleandoc(command.help or "")), *commands(command, context))
            continue
        yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
        yield from prose(inspect.cleandoc(command.help or ""))
        shown = [one for one in command.params if isinstance(one, click.Option)]
        options = filter(None, (one.get_help_record(context) for one in shown))
        yield "\n".join(f"- `{flags}` {about}".rstrip() for flags, about in options)


def pages() -> dict[str, str]:
    title = ["# Reference: the command", f"{NOTE} [The command](command.md) explains its use."]
    parts = {
        "reference.md": library(),
        "reference-command.md": [*title, *commands(main, click.Context(main, None, "journeyman"))],
    }
    return {name: "\n\n".join(filter(None, lines)) + "\n" for name, lines in parts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
