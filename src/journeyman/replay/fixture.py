"""A run's events as a YAML file that people can read and review."""

from os import PathLike
from typing import Any

import msgspec
import yaml

from journeyman import archive, userfiles
from journeyman import events as e
from journeyman.errors import UsageError
from journeyman.journal import Journal
from journeyman.log import Log
from journeyman.store import FORMAT
from journeyman.threads import in_thread

_REPLAYABLE = e.RunFinished | e.RunFailed | e.RunPaused


async def export_fixture(journal: Journal, run_id: str) -> str:
    """A run, with the earlier turns of its conversation, as YAML text for `replay`.

    Path("tests/refund.yaml").write_text(await export_fixture(journal, run.id), "utf-8")
    """
    if (status := (await journal.get(run_id)).status) not in ("finished", "failed", "paused"):
        raise UsageError(f"Run {run_id} is {status}. Save one that finished, failed or paused.")
    return await in_thread(_text, await journal.export(run_id))


def _text(exported: bytes) -> str:
    events = archive.load(exported)
    while not isinstance(events[-1], _REPLAYABLE):  # answers that no resume has used yet
        events.pop()
    entries = msgspec.json.decode(msgspec.json.encode(events))
    for event, entry in zip(events, entries, strict=True):
        needed = {e.RunStarted: "run", e.ToolStarted: "time"}.get(type(event))
        for name in {"run", "time", "seconds"} - {needed}:
            entry.pop(name, None)
    return as_yaml({"journeyman_fixture": FORMAT, "events": entries})


def read_fixture(path: str | PathLike[str]) -> tuple[list[e.Recorded], Log]:
    document = userfiles.Document(str(path), userfiles.read_text(path), is_json=False)
    match document.data:
        case {"journeyman_fixture": int(version)} if version > FORMAT:
            raise UsageError(f"{path} has a newer format. Upgrade Journeyman.")
        case {"journeyman_fixture": int(), "events": list(entries)}:
            pass
        case _:
            raise UsageError(f"{path} is no fixture. Save one with `journeyman fixture`.")
    events, log, run = list[e.Recorded](), Log(), ""
    for number, entry in enumerate(entries):
        try:
            event = msgspec.convert(entry, e.AnyRecorded)
            run = event.run = event.run or run
            log.apply(event)
        except (ValueError, LookupError) as error:
            raise document.error(("events", number), f"this event does not fit: {error}") from None
        events.append(event)
    if not (log.started and isinstance(events[-1], _REPLAYABLE)):
        raise UsageError(f"{path} is not whole: its run has no start or no end. Save it again.")
    return events, log


class _Readable(yaml.SafeDumper):
    def text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else None
        if not text.replace("\n", "").isprintable() or userfiles.LITERAL.fullmatch(text):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Readable.add_representer(str, _Readable.text)


def as_yaml(value: Any) -> str:
    plain = msgspec.json.decode(msgspec.json.encode(value))
    text = yaml.dump(plain, Dumper=_Readable, sort_keys=False, allow_unicode=True, width=100)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
