"""Turns a run into a test: the agent's own logic runs again, and the rest is from the recording."""

import copy
from os import PathLike
from typing import Any, TypeVar

from journeyman import archive
from journeyman.agent import Agent
from journeyman.errors import Diverged, JourneymanError
from journeyman.events import Prompted
from journeyman.journal import Journal
from journeyman.replay.differences import first_difference
from journeyman.replay.fixture import export_fixture, read_fixture
from journeyman.replay.recording import Recording
from journeyman.run import Run
from journeyman.scope import intercept, surround
from journeyman.threads import block_on, in_thread
from journeyman.workflows import Workflow

__all__ = ["export_fixture", "replay", "replay_sync"]
Out = TypeVar("Out")


async def replay(
    agent: Agent[Any, Out] | Workflow[Any, Out], fixture: str | PathLike[str], *, deps: Any = None
) -> Run[Out]:
    """Run a fixture again with no model, tool or step, and raise `Diverged` at any difference.

    The run that it gives ended as the recorded one did: finished, paused or failed.

        run = await replay(support, "tests/refund.yaml")
    """
    __tracebackhide__ = True
    events, log = await in_thread(read_fixture, fixture)
    recording, twin = Recording(log), copy.copy(agent)
    twin.journal = journal = Journal()
    opening = 1 + isinstance(log.events[1], Prompted)
    run_id = await journal.load(archive.dump(events[: len(events) - len(log.events) + opening]))
    token, cause = intercept.set(recording.stand_in), None
    outer = surround.set([recording.outermost])
    try:
        run = await twin.resume(run_id, deps=deps)
        while await recording.answer(run, journal):
            run = await twin.resume(run_id, deps=deps)
    except JourneymanError as error:
        if not error.run:
            raise
        run, cause = error.run, error
    finally:
        intercept.reset(token)
        surround.reset(outer)
    if difference := first_difference(log.events, run.events):
        cause = None if isinstance(cause, Diverged) else cause
        ending = f"\nThe replay ended in {type(cause).__name__}: {cause}" if cause else ""
        failure = Diverged(
            f"The run no longer matches {fixture}. The first difference is in {difference}{ending}"
            "\nIf the change is meant, run the agent again and save a new fixture."
        )
        failure.run = run
        raise failure from cause
    return run


def replay_sync(
    agent: Agent[Any, Out] | Workflow[Any, Out], fixture: str | PathLike[str], *, deps: Any = None
) -> Run[Out]:
    """`replay` for tests that are not async."""
    __tracebackhide__ = True
    return block_on(replay(agent, fixture, deps=deps))
