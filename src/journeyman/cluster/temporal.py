"""Temporal decides which worker drives a run. It learns the run's id and nothing else."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing
from datetime import timedelta
from functools import partial

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from journeyman.cluster.live import Listener, Publisher
from journeyman.errors import JourneymanError, UsageError
from journeyman.journal import Journal, JournalTarget
from journeyman.server.catalog import Catalog, Deps, Served
from journeyman.server.runner import InProcess, Runner
from journeyman.server.service import DRAIN_SECONDS
from journeyman.store import RunInfo, tenant_of

QUEUE = "journeyman"
_SILENCE = timedelta(seconds=5)  # after which a worker's tasks go to another
logger = logging.getLogger("journeyman")


@workflow.defn(name="journeyman.run", sandboxed=False)
class _Drive:
    """It ends when the run ends or pauses, so a run that waits for a person costs nothing."""

    @workflow.run
    async def run(self, run_id: str) -> None:
        await workflow.execute_activity(
            "journeyman.drive",
            run_id,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=_SILENCE,
            retry_policy=RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=2)),
        )


async def _connect(address: str) -> Client:
    """The namespace and TLS come from Temporal's own variables."""
    options = ClientConfig.load_client_connect_config(disable_file=True)
    if options.get("api_key") and os.environ.get("TEMPORAL_ADDRESS") != address:
        raise UsageError(f"TEMPORAL_API_KEY goes only to TEMPORAL_ADDRESS, and not to {address}.")
    options["target_host"] = address
    try:
        return await Client.connect(**options)
    except (RuntimeError, ValueError) as error:
        raise JourneymanError(f"Cannot reach Temporal at {address}: {error}") from None


class _HandOver:
    driving = ()

    def __init__(self, address: str, catalog: Catalog) -> None:
        self._address, self._listener = address, Listener(catalog.journal)
        self._client: Client | None = None
        self._queued: dict[str, float] = {}
        self._forget_at = 0.0
        self.watch = self._listener.watch

    async def wake(self, info: RunInfo) -> None:
        if time.monotonic() > self._forget_at:
            self._queued, self._forget_at = {}, time.monotonic() + 10
        if info.status == "interrupted" and self._queued.get(info.id) == info.updated:
            return  # the server asks each second while a run waits for a free worker
        try:
            async with asyncio.timeout(_SILENCE.seconds):
                self._client = self._client or await _connect(self._address)
                await self._client.start_workflow(
                    _Drive.run,
                    info.id,
                    id=info.id,
                    task_queue=QUEUE,
                    task_timeout=_SILENCE,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                )
            self._queued[info.id] = info.updated
        except (JourneymanError, RPCError, TimeoutError) as error:
            logger.warning("Run %s waits for Temporal. %s", info.id, str(error) or "No answer.")

    async def close(self, seconds: float) -> None:
        self._listener.close()


def temporal_runner(address: str) -> Callable[[Catalog], Runner]:
    """Have a server leave its runs to workers.

    app = create_app([support], url, runner=temporal_runner("localhost:7233"))
    """
    return partial(_HandOver, address)


class _Activity:
    """The journal alone says who may drive, so a run goes on if Temporal gives up on its worker."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._journal = catalog, catalog.journal
        self.runner, self.publisher = InProcess(catalog), Publisher(catalog.journal)

    @activity.defn(name="journeyman.drive")
    async def drive(self, run_id: str) -> None:
        heart = asyncio.create_task(_beat())
        try:
            await self._drive_if_free(run_id)
            while await self._unsettled(run_id):
                await asyncio.sleep(0.5)  # such as for the lease of a frozen worker to lapse
                await self._drive_if_free(run_id)
        except asyncio.CancelledError:
            raise _leaving() from None
        finally:
            heart.cancel()

    async def _unsettled(self, run_id: str) -> RunInfo | None:
        info = await self._journal.find(run_id)
        if info and info.status == "paused":
            return info if run_id in await self._journal.store.active(tenant_of(run_id)) else None
        return info if info and info.status in ("running", "interrupted") else None

    async def _drive_if_free(self, run_id: str) -> None:
        if activity.is_worker_shutdown():
            raise _leaving()
        if (info := await self._unsettled(run_id)) and info.status != "running":
            self._catalog.find(info.name)  # if it raises, another worker may have the agent
            await self.runner.wake(info)
        if run_id in self.runner.driving:
            await self._publish(run_id)

    async def _publish(self, run_id: str) -> None:
        try:
            async with aclosing(self.runner.watch(run_id)) as watched:
                async for progress in watched:
                    if run_id not in self.runner.driving:
                        return
                    self.publisher.put(run_id, progress)
        finally:
            self.publisher.put(run_id, None)


def _leaving() -> ApplicationError:
    """Has Temporal try again elsewhere, with no traceback in the log."""
    return ApplicationError("The worker left.", category=ApplicationErrorCategory.BENIGN)


async def _beat() -> None:
    while True:
        await asyncio.sleep(2)  # each beat is a write to Temporal's database
        activity.heartbeat()


async def work(
    agents: Iterable[Served],
    journal: JournalTarget,
    temporal: str,
    *,
    deps: Deps | None = None,
    max_runs: int = 200,
    drain: float = DRAIN_SECONDS,
    ready: Callable[[], object] = lambda: None,
) -> None:
    """Drive the servers' runs until cancelled. They then have `drain` seconds to end.

    await work([support], url, "localhost:7233", deps=lambda tenant, user: shops[tenant])
    """
    catalog = Catalog(agents, Journal.of(journal), deps)
    driver = _Activity(catalog)
    await catalog.journal.runs(limit=1)  # a wrong password must not wait for the first run
    worker = Worker(
        await _connect(temporal),
        task_queue=QUEUE,
        workflows=[_Drive],
        activities=[driver.drive],
        max_concurrent_activities=max_runs,
        max_cached_workflows=0,  # or Temporal would wait for the worker that has it cached
        # A frozen worker swallows a task for each poll that it has open.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        graceful_shutdown_timeout=timedelta(seconds=drain),
    )
    publishing = asyncio.create_task(driver.publisher.run())
    try:
        async with worker:
            ready()
            await asyncio.shield(publishing)
    except RuntimeError as error:
        raise JourneymanError(f"Temporal at {temporal} refuses this worker: {error}") from None
    finally:
        await driver.runner.close(0)
        publishing.cancel()
