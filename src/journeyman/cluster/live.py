"""Carries a reply's text from its worker to every server, by PostgreSQL's NOTIFY.

Any message may be lost, since the journal has the whole reply in the end.
"""

import asyncio
import json
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import psycopg

from journeyman.errors import JournalError, UsageError
from journeyman.journal import Journal
from journeyman.server.runner import POLL_SECONDS, Progress
from journeyman.stores.postgres import PostgresStore
from journeyman.stores.postgres_database import PostgresDatabase, Session

_PIECE = 400  # characters, which with the longest id still fit a message's 8,000 bytes
_GATHER_SECONDS, _REPEAT_SECONDS = 0.03, 2.0
_NOTIFY = """SELECT set_config('synchronous_commit', 'off', true), pg_notify('journeyman', message)
    FROM unnest(?::text[]) AS message"""


def _database(journal: Journal) -> PostgresDatabase:
    if not isinstance(journal.store, PostgresStore):
        raise UsageError("Servers and workers need one journal for all: --journal postgresql://...")
    return journal.store.database


class Publisher:
    """Sends what is new of all a worker's runs in one statement, since each takes a global lock."""

    def __init__(self, journal: Journal) -> None:
        self._database, self._changed = _database(journal), asyncio.Event()
        self._unsent: dict[str, Progress | None] = {}
        self._sent: dict[str, tuple[str, float]] = {}  # the text, and when it last went whole

    def put(self, run_id: str, progress: Progress | None) -> None:
        """`None` ends the run's progress."""
        self._unsent[run_id] = progress
        self._changed.set()

    async def run(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            unsent, self._unsent = self._unsent, {}
            messages = [text for one in unsent.items() for text in self._messages(*one)]
            with suppress(JournalError):
                await self._database.run(partial(Session.execute, sql=_NOTIFY, values=[messages]))
            await asyncio.sleep(_GATHER_SECONDS)

    def _messages(self, run_id: str, progress: Progress | None) -> list[str]:
        saved, text, _ = progress or Progress()
        before, whole_at = self._sent.pop(run_id, ("", 0.0))
        # It goes whole now and then, for a client that came late.
        if not text.startswith(before) or time.monotonic() > whole_at + _REPEAT_SECONDS:
            before, whole_at = "", time.monotonic()
        if progress:
            self._sent[run_id] = text, whole_at
        starts = range(len(before), len(text) + 1, _PIECE)
        return [json.dumps([run_id, saved, n, text[n : n + _PIECE]]) for n in starts]


class Listener:
    def __init__(self, journal: Journal) -> None:
        self._database, self._closed = _database(journal), threading.Event()
        self._watchers: dict[str, list[Callable[..., object]]] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        while not self._closed.wait(0.2):
            with suppress(psycopg.Error, JournalError), closing(self._database.connect().raw) as db:
                db.execute("LISTEN journeyman")
                while not self._closed.is_set():
                    for notice in db.notifies(timeout=POLL_SECONDS):
                        with suppress(ValueError, TypeError, RuntimeError):  # not ours, or too late
                            run_id, *piece = json.loads(notice.payload)
                            for watcher in list(self._watchers.get(run_id, ())):
                                watcher(*piece)

    async def watch(self, run_id: str) -> AsyncGenerator[Progress]:
        changed, latest = asyncio.Event(), Progress()

        def hear(saved: int, start: int, piece: str) -> None:
            nonlocal latest
            before = latest.text if start else ""
            latest = Progress(saved, before + piece if len(before) == start else "")
            changed.set()

        loop: Any = asyncio.get_running_loop()
        watcher = partial(loop.call_soon_threadsafe, hear)
        self._watchers.setdefault(run_id, []).append(watcher)
        try:
            while True:
                progress = latest if changed.is_set() else Progress()
                changed.clear()
                yield progress
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), POLL_SECONDS)
        finally:
            self._watchers[run_id].remove(watcher)
            if not self._watchers[run_id]:
                del self._watchers[run_id]

    def close(self) -> None:
        self._closed.set()
