"""What a server shares among its tenants: the journal, the runner and its own capacity."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from journeyman.errors import JourneymanError
from journeyman.server.catalog import Catalog
from journeyman.server.keys import Keys
from journeyman.server.refusals import Refusal
from journeyman.server.runner import POLL_SECONDS, Runner
from journeyman.store import RunInfo, tenant_of

MAX_RUNS, DRAIN_SECONDS = 2000, 20.0
SERVED = "~served"  # in a run's metadata: the id that a server gave it, which a fork has not
logger = logging.getLogger("journeyman")


class Service:
    """Routes and pages never use this to reach runs or memories. They use an `Access`."""

    def __init__(self, catalog: Catalog, runner: Runner, max_runs: int = MAX_RUNS) -> None:
        self.catalog, self.runner, self.journal = catalog, runner, catalog.journal
        self.keys = Keys(self.journal)
        self.is_draining = self.is_closed = False
        self.erasing = asyncio.Lock()  # two at once keep each other from scrubbing a SQLite file
        self._max_runs = max_runs
        self._entering: dict[str, str] = {}  # each run's tenant
        self._streams: Counter[str] = Counter()
        self._foreign: set[str] = set()
        self._sweeper: asyncio.Task[None] | None = None

    async def count_request(self, tenant: str) -> None:
        if tenant:
            rate, now = (await self.keys.allowance(tenant)).rate, int(time.time())
            if await self.journal.store.tally(f"rate/{tenant}", now // 60) > rate:
                raise Refusal(429, f"The limit is {rate:,} requests a minute.", 60 - now % 60)

    @asynccontextmanager
    async def admitting(self, run_id: str) -> AsyncIterator[None]:
        """Hold a place for a run while it is made active in the journal, or refuse."""
        tenant = tenant_of(run_id)
        while run_id in self._entering:  # noqa: ASYNC110 (a client's retry, which is rare)
            await asyncio.sleep(0.01)
        if self.is_draining:
            raise Refusal(503, "The server is shutting down.", 1)
        if len(self.runner.driving) + len(self._entering) >= self._max_runs:
            raise Refusal(503, f"The server is at its limit of {self._max_runs:,} runs.", 1)
        ahead = {other for other, owner in self._entering.items() if owner == tenant}
        self._entering[run_id] = tenant
        try:
            if tenant:
                most = (await self.keys.allowance(tenant)).concurrency
                active = ahead.union(await self.journal.store.active(tenant))
                if run_id not in active and len(active) >= most:
                    raise Refusal(429, f"The limit is {most:,} active runs at a time.", 1)
            yield
        finally:
            del self._entering[run_id]

    @asynccontextmanager
    async def streaming(self, tenant: str) -> AsyncIterator[None]:
        """Keep one tenant from holding all of the server's connections."""
        if tenant:
            most = 4 * (await self.keys.allowance(tenant)).concurrency
            if self._streams[tenant] >= most:
                raise Refusal(429, f"The limit is {most:,} open streams at a time.", 1)
        self._streams[tenant] += 1
        try:
            yield
        finally:
            self._streams[tenant] -= 1

    async def is_ours(self, info: RunInfo) -> bool:
        """A run of the command or the library is left to its own program, which has its deps."""
        return info.name in self.catalog.agents and bool(
            tenant_of(info.id) or (await self.journal.get(info.id)).metadata.get(SERVED) == info.id
        )

    async def wake(self, info: RunInfo) -> None:
        with _tried_again(info.id):
            if not self.is_draining:
                await self.runner.wake(info)

    async def wake_if_left(self, run_id: str) -> None:
        with _tried_again(run_id):
            info = None if run_id in self.runner.driving else await self.journal.find(run_id)
            if info and info.status in ("interrupted", "paused"):
                if await self.is_ours(info):
                    await self.wake(info)
                else:
                    self._foreign.add(run_id)

    def start(self) -> None:
        self._sweeper = self._sweeper or asyncio.create_task(self._sweep_forever())

    async def _sweep_forever(self) -> None:
        """Wake the runs whose driver died, and those that were answered from elsewhere."""
        while True:
            try:
                active = set(await self.journal.store.active())
            except JourneymanError as error:
                logger.error("Cannot look for runs to resume: %s", error)
            else:
                self._foreign &= active
                for run_id in active - self._foreign - self._entering.keys():
                    if len(self.runner.driving) < self._max_runs:
                        await self.wake_if_left(run_id)
            await asyncio.sleep(POLL_SECONDS)

    async def close(self, seconds: float = DRAIN_SECONDS) -> None:
        """Take no new runs, and give the active ones so long. The next start resumes the rest."""
        self.is_draining = True
        if self._sweeper:
            self._sweeper.cancel()
        if not self.is_closed:
            await self.runner.close(seconds)
        self.is_closed = True


@contextmanager
def _tried_again(run_id: str) -> Iterator[None]:
    """The run is recorded, so a failure to wake it must not tell its client to start another."""
    try:
        yield
    except Exception as error:
        logger.warning("Run %s will be woken later: %s", run_id, error)
