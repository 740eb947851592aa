"""What agents and workflows have in common, and all that a server needs of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Generic

from typing_extensions import TypeVar

from journeyman.errors import Diverged
from journeyman.events import Recorded
from journeyman.jobs import Job, drive
from journeyman.journal import Journal, JournalTarget
from journeyman.run import Run
from journeyman.scope import Scope
from journeyman.stream import Stream
from journeyman.threads import block_on

Deps = TypeVar("Deps", default=Any)
Out = TypeVar("Out", default=str)


class Runnable(ABC, Generic[Deps, Out]):
    _is_workflow = False

    def __init__(self, name: str, journal: JournalTarget) -> None:
        self.name, self.journal = name, Journal.of(journal)
        self._opened: Callable[..., Journal] = cache(Journal)  # so that a path is opened once

    async def resume(
        self, run_id: str, *, journal: JournalTarget = None, deps: Deps | None = None
    ) -> Run[Out]:
        """Continue a run that is paused, interrupted or failed, or fetch a finished one."""
        return await drive(self.job(run_id, journal, deps))

    def resume_sync(
        self, run_id: str, *, journal: JournalTarget = None, deps: Deps | None = None
    ) -> Run[Out]:
        """`resume` for blocking code."""
        return block_on(self.resume(run_id, journal=journal, deps=deps))

    def resume_stream(
        self, run_id: str, *, journal: JournalTarget = None, deps: Deps | None = None
    ) -> Stream[Out]:
        """`resume`, as events."""
        return Stream(partial(drive, self.job(run_id, journal, deps)))

    def job(
        self,
        run_id: str | None,
        journal: JournalTarget = None,
        deps: Deps | None = None,
        opening: Sequence[Recorded] = (),
    ) -> Job:
        """For servers: a run to hand to `jobs.drive`. `job_for` gives one that is new."""
        if not isinstance(journal, Journal):
            journal = self.journal if journal is None else self._opened(journal)
        return Job(journal, run_id, opening, self._work, self._read, deps, self._is_workflow)

    def _read(self, stored: Any) -> Out:
        try:
            return self._load(stored)  # type: ignore[no-any-return]
        except ValueError as error:
            raise Diverged(f"The recorded output does not fit {self.name}: {error}") from None

    @abstractmethod
    async def _work(self, scope: Scope) -> tuple[Out, Any]:
        """The output, and what to store of it."""

    @abstractmethod
    def _load(self, stored: Any) -> Any:
        """The output from what was stored. Raises `ValueError` if that does not fit."""
