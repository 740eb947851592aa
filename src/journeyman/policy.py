"""What may run now, as pure functions of the log."""

from collections.abc import Iterable, Iterator, Mapping

from journeyman.log import Log
from journeyman.messages import Call, Json
from journeyman.toolkit import Tool


def reason_to_ask(log: Log, tool: Tool, arguments: Json, advise: bool = True) -> str | None:
    """Why a call needs approval, apart from its tool asking for that."""
    if tool.name in log.in_doubt:
        return f"An earlier call of {tool.name} may have taken effect; this one may repeat it."
    source = log.taint.source
    if not source or tool.harmless or (tool.effect == "read" and not tool.sends):
        return None
    if tool.effect == "read":
        sent = [arguments.get(tool.sends)] if isinstance(tool.sends, str) else arguments.values()
        if all(log.taint.is_safe_url(value, tool.allowed_hosts) for value in sent):
            return None
    danger = "sends data out" if tool.effect == "read" else "changes things"
    reason = f"The conversation holds untrusted content ({source}), and {tool.name} {danger}."
    advice = "If it can do no harm, declare it with effect='read' and no `sends`, or harmless=True."
    return f"{reason} {advice}" if advise else reason


def may_start_early(tool: Tool | None) -> bool:
    return bool(tool and tool.effect == "read" and not tool.sends)


def batches(calls: Iterable[Call], tools: Mapping[str, Tool]) -> Iterator[list[Call]]:
    """Neighbouring reads run together, and everything else alone, in the model's order."""
    reads: list[Call] = []
    for call in calls:
        if (tool := tools.get(call.name)) is None or tool.effect == "read":
            reads.append(call)
            continue
        if reads:
            yield reads
        reads = []
        yield [call]
    if reads:
        yield reads
