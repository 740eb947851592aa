"""How a run begins, resumes and ends, whatever its work is."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from journeyman import events as e
from journeyman import secrets
from journeyman.driver import Driver, Paused, claim_log, keep_log, observed, stamped
from journeyman.errors import (
    Busy,
    Cancelled,
    CodeFailed,
    JournalError,
    JourneymanError,
    NotFound,
    StepFailed,
    UsageError,
)
from journeyman.journal import Journal, new_id
from journeyman.log import Log
from journeyman.run import Run
from journeyman.scope import Scope, active
from journeyman.stream import Feed

_OVER = ("finished", "cancelled")
logger = logging.getLogger("journeyman")


@dataclass(slots=True)
class Job:
    """What to drive. Without `opening` events it is the resumption of a run."""

    journal: Journal
    run_id: str | None
    opening: Sequence[e.Recorded]
    work: Callable[[Scope], Awaitable[tuple[Any, Any]]]  # gives the output, and what to store
    read: Callable[[Any], Any]  # from the stored output to its type
    deps: Any = None
    is_workflow: bool = False


async def drive(job: Job, feed: Feed | None = None) -> Run[Any]:
    """Take a run as far as it can go."""
    journal, started = job.journal, job.opening[0] if job.opening else None
    assert started is None or isinstance(started, e.RunStarted)
    conversation, user = (started.conversation, started.user) if started else (None, None)
    for name, value in (("run_id", job.run_id), ("conversation", conversation), ("user", user)):
        if value is not None and not _is_name(value):
            raise UsageError(f"{name} must be 1 to 200 printable characters, with no ~ first.")
    secrets.watch(job.deps)
    info = await journal.find(job.run_id) if job.run_id else None
    if not (info or started):
        raise NotFound(f"The journal has no run {job.run_id!r}.")
    run_id = job.run_id or new_id()
    if not info or info.status not in _OVER:
        driver = Driver(journal, run_id, info.log if info else conversation or f"~{run_id}", feed)
        outer = active()  # a tool that starts a run of its own shares its taint with it
        await driver.claim()
        try:
            if _begin(job, driver):
                return await _work(job, driver, outer)
        finally:
            if outer and driver.log.taint.source and not outer.driver.log.taint.source:
                outer.driver.note(e.Tainted(driver.log.taint.source))
            await driver.let_go()
    _check_same(job, (await journal.get(run_id)).events)
    run = await journal.get(run_id, job.read)
    if run.status != "finished":
        ended = Cancelled if run.status == "cancelled" else UsageError
        raise ended(f"Run {run_id} is over, and cannot go on: {run.error}").of(run)
    if feed:
        feed.put(replace(run.events[-1], output=run.output))
    return run


async def accept(job: Job) -> int:
    """Record a run's opening, once for its id, and leave the driving to a later resume.

    None of the run's events comes before the position in its log that this gives.
    """
    store, started, run_id = job.journal.store, job.opening[0], job.run_id
    assert run_id and isinstance(started, e.RunStarted)
    name = started.conversation or f"~{run_id}"
    epoch = 0
    try:
        epoch, length, log = (
            await claim_log(job.journal, name) if started.conversation else (0, 0, Log())
        )
        if log.status == "running" or (log.status == "paused" and log.answered):
            raise Busy.driven(name)
        events = [stamped(event, run_id) for event in (*_giving_way(log), *job.opening)]
        if await store.append(name, events, after=length, epoch=epoch or None):
            raise Busy(f"{name!r} changed meanwhile. Try again.")
        if epoch:
            keep_log(job.journal, name, epoch, length, log)
        return length
    except Busy:
        if not await job.journal.find(run_id):
            raise
        _check_same(job, (await job.journal.get(run_id)).events)
        return 0
    finally:
        if epoch:
            await store.release(name, epoch)


def _begin(job: Job, driver: Driver) -> bool:
    """Note that the run starts or resumes, unless it turns out to have ended earlier."""
    log = driver.log
    if driver.run_id not in log.run_ids:
        for event in _giving_way(log) if job.opening else ():
            driver.note(event)
        for event in job.opening:
            driver.show(driver.note(event))
        return bool(job.opening)
    if not log.started or log.started.run != driver.run_id or log.status in _OVER:
        return False
    _check_same(job, log.events)
    if len(log.events) <= 2 - job.is_workflow:  # it was only accepted
        for event in log.events:
            driver.show(observed(event))
    else:
        driver.show(driver.note(e.RunResumed(log.started.name, job.is_workflow)))
    return True


async def _work(job: Job, driver: Driver, outer: Scope | None) -> Run[Any]:
    log, last = driver.log, None
    try:
        if outer:
            Scope(driver, None, quiet=True).taint(outer.untrusted or outer.driver.log.taint.source)
        await driver.flush()
        driver.poll_later()
        while not last:
            log.answered, driver.steps, driver.cut, before = False, {}, [], len(log.events)
            try:
                output, stored = await job.work(Scope(driver, job.deps))
                end: e.Recorded = e.RunFinished(stored)
            except Paused:
                if not log.waiting and len(log.events) > before:
                    await driver.flush()
                    continue  # what it paused for has been settled meanwhile
                end = e.RunPaused(log.pending)
            last = None if driver.fatal else await driver.save(end)
            if driver.fatal and not last:
                raise driver.fatal
    except (Exception, asyncio.CancelledError) as error:
        driver.stop_polling()
        if isinstance(error, Exception) or driver.was_its_own():
            await _fail(job, driver, driver.fatal or error)
        with suppress(JourneymanError):
            await driver.save()
        if job.journal.forgetful:  # nobody holds its Run, so the journal holds the latest
            interrupted = driver.remember(Run(log, "interrupted"), bool(job.run_id))
            job.journal.interrupted.append(interrupted)
        raise
    if driver.feed:
        driver.show(replace(last, output=output) if isinstance(last, e.RunFinished) else last)
    return driver.remember(Run(log, read=lambda _: output), bool(job.run_id))


async def _fail(job: Job, driver: Driver, failure: BaseException) -> None:
    """Record the end, and raise it with the run."""
    while isinstance(failure, StepFailed) and isinstance(failure.__cause__, JourneymanError):
        failure = failure.__cause__  # nothing caught it, so its own type can show
    cause = failure.__cause__
    if not isinstance(failure, JourneymanError):
        cause, failure = failure, CodeFailed(f"{type(failure).__name__}: {failure}")
    message = secrets.scrub(str(failure))
    story = "".join(traceback.format_exception(cause)) if cause else ""
    if message != str(failure) or secrets.scrub(story) != story:
        failure.args, cause = (message,), None
    # A journal that fails is no fault of the run's, so that stays resumable.
    status: e.Status | None = "interrupted" if isinstance(driver.fatal, JournalError) else None
    try:
        if not status and (last := await driver.save(e.RunFailed(type(failure).__name__, message))):
            driver.show(last)
        else:
            await driver.save()
    except JourneymanError:
        status = "interrupted"
    logger.info("Run %s ended with %s: %s", driver.run_id, type(failure).__name__, message)
    raise failure.of(driver.remember(Run(driver.log, status), bool(job.run_id))) from cause


def _giving_way(log: Log) -> list[e.Recorded]:
    """What ends a conversation's open run, so that the next can begin."""
    if not (log.started and log.status in ("running", "paused")):
        return []
    old, reason = log.started.run, "A new message arrived first."
    denials = [e.Answered(one.id, "deny", "journeyman", reason, run=old) for one in log.pending]
    return [*denials, e.RunCancelled(reason, "journeyman", run=old)]


def _is_name(value: object) -> bool:
    return (
        isinstance(value, str) and 0 < len(value) <= 200 and value.isprintable() and value[0] != "~"
    )


def _check_same(job: Job, recorded: Sequence[e.Recorded]) -> None:
    """An id that is reused for another task must not get the first one's answer."""
    started = recorded[0]
    assert isinstance(started, e.RunStarted)
    if job.is_workflow != (started.arguments is not None):
        kind = "an agent" if job.is_workflow else "a workflow"
        raise UsageError(f"Run {started.run} belongs to {kind}, {started.name}. Resume it there.")
    for new, old in zip(map(secrets.scrub, job.opening), recorded, strict=False):
        for name in ("name", "user", "arguments", "messages", "conversation"):
            given = getattr(new, name, None)
            if given != getattr(old, name, None) and (given or name != "conversation"):
                what = {"messages": "prompt", "name": "agent or workflow"}.get(name, name)
                raise UsageError(f"Run {started.run} was started with a different {what}.")
