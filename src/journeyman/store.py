"""What a journal needs from the place where it is kept."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

import msgspec

from journeyman.events import STATUS_AFTER, Answered, Briefed, Recorded, Status
from journeyman.messages import Data

Period: TypeAlias = Literal["day", "week", "month", "ever"]
Events: TypeAlias = Sequence[Recorded]
FORMAT = 1
LISTED = frozenset({*STATUS_AFTER, Answered})  # the events that change how a run is listed


class RunInfo(Data, frozen=True):
    """A run in a listing. `log` names its conversation's log, which an unnamed one has too."""

    id: str
    log: str
    name: str
    user: str | None
    status: Status
    started: float
    updated: float

    @property
    def conversation(self) -> str | None:
        return None if self.log.startswith("~") else self.log


class Query(NamedTuple):
    id: str | None = None
    log: str | None = None
    user: str | None = None
    status: Status | None = None
    text: str | None = None
    limit: int | None = None
    tenant: str | None = None  # `tenant_of` the run's id
    before: tuple[float, str] | None = None  # `started` and `id` of the previous page's last run
    latest: bool = False  # only the last run of each named conversation
    prefix: str = ""  # of the run's id


class Claim(NamedTuple):
    """The right to drive a log, with its events from position `start` on."""

    epoch: int
    start: int
    events: Events


class Store(Protocol):
    """Each method is one transaction, and a call takes effect before any later change to its log.

    Failures of the medium raise `JournalError`.
    """

    async def claim(self, log: str, epoch: int = 0, length: int = 0) -> Claim:
        """Raise the log's epoch, or raise `Busy` if its driver is alive.

        A caller that was the last driver, at `epoch`, already has the first `length` events.
        No epoch is ever used twice, even if the log was deleted in between.
        """

    async def append(
        self, log: str, events: Events, *, after: int, epoch: int | None = None, sync: bool = True
    ) -> Events:
        """Add events if the log has exactly `after`. If not, add none and return those missed.

        Raises `Busy` if `epoch` is given and is no longer the log's, or if a run's id is taken.
        The driver's claim ends with the events if `ends_drive` says so.
        Without `sync`, the events must survive the process, but need not survive a power cut.
        """

    async def release(self, log: str, epoch: int) -> None:
        """Give up a claim, if it still holds."""

    async def read(self, log: str, start: int = 0) -> Events:
        """The events from position `start` on."""

    async def runs(self, query: Query) -> list[RunInfo]:
        """Newest first, by `started`, then `id`. A run whose driver has gone is "interrupted"."""

    async def active(self, tenant: str | None = None) -> list[str]:
        """The ids of runs that are running, interrupted, or answered since they paused.

        It is asked at each start of a run, so it must not look at any other run.
        """

    async def delete(self, logs: dict[str, float]) -> list[str]:
        """Erase, beyond recovery, each log that has no driver and no event after its given time."""

    async def set_budget(self, user: str, budget: tuple[float, Period] | None) -> None:
        """The budget of the user "" holds for all who have none of their own."""

    async def budget(self, user: str) -> tuple[float, Period] | None: ...

    async def spent(self, user: str, since: int) -> float:
        """Dollars charged from that day on."""

    async def charge(self, user: str, day: int, usd: float, since: int, cap: float) -> bool:
        """Add a charge, unless that would take the sum from day `since` on past `cap`."""

    async def keep(self, key: str, value: bytes | None, log: str | None = None) -> None:
        """Set a value, or drop it with `None`. One that belongs to a `log` is erased with it."""

    async def kept(self, prefix: str) -> dict[str, bytes]:
        """The values whose keys start with `prefix`."""

    async def tally(self, key: str, window: int) -> int:
        """Add one to a count, which starts anew in a later window. A power cut may lose it."""

    def close(self) -> None: ...


def ends_drive(events: Events) -> bool:
    return bool(events) and STATUS_AFTER.get(type(events[-1])) in ("paused", "finished", "failed")


def tenant_of(name: str | None) -> str:
    """A server begins a tenant's run ids, conversations and users with "@TENANT:"."""
    first, colon, _ = (name or "").partition(":")
    return first[1:] if colon and first.startswith("@") else ""


def mentions(event: Recorded, text: str) -> bool:
    """Whether anything that was said or passed in the event holds `text`, in any case."""

    def search(value: object) -> bool:
        if isinstance(value, msgspec.Struct):
            return any(search(getattr(value, name)) for name in value.__struct_fields__)
        if isinstance(value, dict | list | tuple):
            return any(map(search, value.values() if isinstance(value, dict) else value))
        return type(value) in (str, int) and wanted in str(value).casefold()

    wanted = text.casefold()
    return not isinstance(event, Briefed) and search(event)
