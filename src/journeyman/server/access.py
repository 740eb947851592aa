"""All that the holder of a key can do.

Tenants are kept apart here and nowhere else. Each name that comes in gets the tenant's prefix, and
each that goes out loses it, so no request can spell the name of another tenant's thing.
"""

import hashlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, Literal, TypeVar, cast

import msgspec
from msgspec.structs import replace

from journeyman import events as e
from journeyman.errors import NotFound, UsageError
from journeyman.history import History, Prompt
from journeyman.jobs import accept
from journeyman.journal import Budget, new_id
from journeyman.log import Log
from journeyman.memory import Fact
from journeyman.messages import Json
from journeyman.replay import export_fixture
from journeyman.run import Run
from journeyman.server.following import Follower, Numbered, is_active
from journeyman.server.keys import Key, Right, prefix_of
from journeyman.server.refusals import Refusal, once_recorded
from journeyman.server.runner import Progress
from journeyman.server.service import SERVED, Service, logger
from journeyman.store import Query, RunInfo, tenant_of
from journeyman.timeline import logs_of

T = TypeVar("T")
MAX_NAME = 128
_LOST = (
    "Cannot erase from the %s. Make that Memory in this process too or, if it is gone for good, "
    "pass that key and None to journal.store.keep."
)
_NAMES = frozenset({"run", "id", "pending_id", "conversation", "user", "payer", "pending"})


class Access:
    def __init__(self, service: Service, key: Key) -> None:
        self.key, self.agents = key, service.catalog.agents
        self._service, self._journal, self._prefix = service, service.journal, prefix_of(key.tenant)
        self._by = f"key {key.id}"
        # Each run's log, where to begin to read it, and where the news begins.
        self._woken: dict[str, tuple[str, int, int]] = {}

    def _inner(self, name: str) -> str:
        if not name.isprintable():
            raise UsageError("An id or a name holds only printable characters.")
        return self._prefix + name

    def _user(self, user: str | None) -> str | None:
        """A tenant's runs with no user share a memory, but not with those of other tenants."""
        return self._inner(user or "") or None

    def _outward(self, value: T) -> T:
        """An event, a listing or a pending request, with the names that its tenant knows."""
        found: Any = value
        if isinstance(value, str):
            found = value.removeprefix(self._prefix) or None
        elif isinstance(value, tuple):
            found = tuple(map(self._outward, value))
        elif isinstance(value, msgspec.Struct):
            names = _NAMES.intersection(value.__struct_fields__)
            found = replace(value, **{name: self._outward(getattr(value, name)) for name in names})
        if isinstance(value, e.RunStarted) and SERVED in value.metadata:
            found.metadata = value.metadata.get("client", {})
        elif isinstance(value, e.RunFailed) and value.error == "CodeFailed" and self._prefix:
            found.message = "The agent's own code failed. The server's operator can see why."
        elif isinstance(value, e.Pending) and value.kind == "budget" and self._prefix:
            found = replace(found, reason=value.reason.replace(self._prefix, self.key.tenant))
        return found  # type: ignore[no-any-return]

    def worded(self, message: str) -> str:
        """An error's message, with the names that the tenant knows."""
        return message.replace(self._prefix, "")

    def need(self, right: Right) -> None:
        if right not in self.key.rights:
            raise Refusal(403, f"This key lacks the right to {right}.")

    async def _find(self, run_id: str) -> RunInfo:
        if not (info := await self._journal.find(self._inner(run_id))):
            raise NotFound(f"There is no run {run_id!r}.")
        return info

    async def start(
        self,
        agent: str | None,
        given: Prompt | Json,
        *,
        conversation: str | None = None,
        user: str | None = None,
        history: History = (),
        metadata: Json | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Record a run of a prompt, or of a workflow's arguments, and give its id."""
        self.need("chat")
        for field, name in (("conversation", conversation), ("user", user)):
            if name is not None and not (0 < len(name) <= MAX_NAME and name[0] not in "~@"):
                raise UsageError(f"{field} has 1 to {MAX_NAME} characters, with no ~ or @ first.")
        catalog = self._service.catalog
        job = catalog.opening(catalog.find(agent), given, history)
        if conversation and job.is_workflow:
            raise UsageError("A workflow has no conversation.")
        run_id = new_id()
        if idempotency_key:
            run_id = hashlib.sha256(idempotency_key.encode()).hexdigest()[: len(run_id)]
        started = replace(
            cast("e.RunStarted", job.opening[0]),
            conversation=conversation and self._inner(conversation),
            user=self._user(user),
            payer=self._prefix or None,
            # Nested, since `journeyman resume` takes a URL and folders from the top level.
            metadata={SERVED: self._inner(run_id), "client": metadata or {}},
        )
        job.run_id, job.opening = self._inner(run_id), [started, *job.opening[1:]]
        async with self._service.admitting(job.run_id):
            first = await accept(job)
            log = started.conversation or f"~{job.run_id}"
            info = RunInfo(job.run_id, log, started.name, started.user, "interrupted", 0, 0)
            info = await self._find(run_id) if idempotency_key else info
            if info.status == "interrupted":
                await self._service.wake(info)
        self._woken[run_id] = info.log, first, first
        return run_id

    async def follow(
        self, run_id: str, after: str | None = None
    ) -> AsyncGenerator[Numbered | Run[Any] | None]:
        """Events with their ids, and last the `Run`, once it has ended or paused.

        `None` comes first, when the run is known to exist, and then at least each second.
        """
        service, inner = self._service, self._inner(run_id)
        log, first, start = self._woken.get(run_id) or ((await self._find(run_id)).log, 0, 0)
        follower = Follower(inner, after or f"{start}-0-0", service.catalog.streams, self._outward)
        follower.position = first
        # Whoever has just started a run is never refused, since a retry would start another.
        async with service.streaming("" if self._woken else self.key.tenant):
            yield None
            with once_recorded(run_id):
                async with aclosing(service.runner.watch(inner)) as watched:
                    async for progress in watched:
                        if (events := await self._news(follower, log, progress)) is None:
                            break
                        for shown in (*follower.take(events), *follower.ahead(progress), None):
                            yield shown
                        if follower.is_over:
                            break
                        if service.is_closed:
                            raise Refusal(503, "The server is stopping.")
                yield Run(follower.log) if follower.is_over else await self.run(run_id)

    async def _news(
        self, follower: Follower, log: str, progress: Progress
    ) -> Sequence[e.Recorded] | None:
        """The events that a follower lacks, or `None` if nobody here will go on with its run."""
        missing, at_hand = progress.saved - follower.position, progress.events
        if progress.saved and missing <= len(at_hand):
            return at_hand[len(at_hand) - missing :]
        events = await self._journal.store.read(log, follower.position)
        if events or follower.run_id in self._service.runner.driving:
            return events
        info = await self._find(self._outward(follower.run_id))
        return events if info.status == "running" or await self._service.is_ours(info) else None

    async def wait(self, run_id: str) -> Run[Any]:
        [run] = [item async for item in self.follow(run_id) if isinstance(item, Run)]
        return run

    async def run(self, run_id: str) -> Run[Any]:
        """Show its `events` and `messages` only after `need("trace")`."""
        for run in [run async for run in self._read([await self._find(run_id)])]:
            return run
        raise NotFound(f"There is no run {run_id!r}.")

    def read(self, listed: Iterable[RunInfo]) -> AsyncIterator[Run[Any]]:
        """Those that are still there of what `runs` gave, in the order of each conversation."""
        return self._read(
            replace(info, id=self._prefix + info.id, log=self._log_of(info)) for info in listed
        )

    def _log_of(self, listed: RunInfo) -> str:
        return self._prefix + listed.log if listed.conversation else f"~{self._prefix}{listed.id}"

    async def _read(self, infos: Iterable[RunInfo]) -> AsyncIterator[Run[Any]]:
        async for info, log in logs_of(self._journal, infos, self._outward):
            if is_active(log):
                yield Run(log, "running" if await self._service.is_ours(info) else info.status)
            else:
                yield Run(log)

    async def fixture(self, run_id: str) -> str:
        self.need("trace")
        return await export_fixture(self._journal, (await self._find(run_id)).id)

    async def runs(
        self,
        *,
        conversation: str | None = None,
        user: str | None = None,
        status: e.Status | None = None,
        text: str | None = None,
        before: str | None = None,
        latest: bool = False,
        limit: int | None = 50,
    ) -> list[RunInfo]:
        """Newest first, after the run `before`. With `latest`, one for each conversation."""
        if text:  # a search could spell out what only a trace shows
            self.need("trace")
        last = await self._find(before) if before else None
        query = Query(
            log=conversation and self._inner(conversation),
            user=user and self._inner(user),
            status=status,
            text=text,
            limit=limit,
            tenant=self.key.tenant or None,
            before=(last.started, last.id) if last else None,
            latest=latest,
        )
        return [
            replace(self._outward(info), log=info.log.replace(self._prefix, "", 1))
            for info in await self._journal.store.runs(query)
        ]

    async def pending(self, before: str | None = None, limit: int = 50) -> list[Run[Any]]:
        """The runs that wait for a person."""
        infos = await self.runs(status="paused", before=before, limit=limit)
        runs = {run.id: run async for run in self.read(infos)}
        return [runs[info.id] for info in infos if info.id in runs]

    async def answer(
        self, pending_id: str, decision: Literal["approve", "deny", "resolve"], value: Any = None
    ) -> str:
        """Answer as `Journal.answer` does, let the run go on, and give its id."""
        self.need("approve")
        run_id = pending_id.rpartition(".")[0] or pending_id
        info = await self._find(run_id)
        async with self._going_on(run_id, info):
            await self._journal.answer(self._inner(pending_id), decision, value, self._by)
        return run_id

    async def resume(self, run_id: str) -> None:
        """Go on with a run that failed, or that paused for a budget which has since grown."""
        self.need("chat")
        info = await self._find(run_id)
        if not await self._service.is_ours(info):
            raise UsageError(f"Resume run {run_id} with the program that started it.")
        if (await self._journal.runs(conversation=info.log, limit=1))[0].id != info.id:
            raise UsageError(f"Run {run_id} is over: its conversation has moved on.")

        def decide(log: Log) -> e.Recorded | None:
            is_stopped = log.status in ("failed", "paused")
            is_workflow = bool(log.started and log.started.arguments is not None)
            return e.RunResumed(info.name, is_workflow) if is_stopped else None

        async with self._going_on(run_id, info):
            await self._journal.interject(info.id, decide)

    @asynccontextmanager
    async def _going_on(self, run_id: str, info: RunInfo) -> AsyncIterator[None]:
        async with self._service.admitting(info.id):
            self._woken[run_id] = info.log, 0, len(await self._journal.store.read(info.log))
            yield
            if info.id in await self._journal.store.active(tenant_of(info.id)):
                await self._service.wake_if_left(info.id)

    async def cancel(self, run_id: str, reason: str = "") -> None:
        self.need("chat")
        await self._journal.cancel((await self._find(run_id)).id, reason, by=self._by)

    async def erase_run(self, run_id: str) -> None:
        self.need("chat")
        async with self._service.erasing:
            await self._journal.delete((await self._find(run_id)).id)

    async def erase_conversation(self, name: str) -> None:
        self.need("chat")
        async with self._service.erasing:
            await self._journal.delete(conversation=self._inner(name))

    async def give_feedback(self, run_id: str, score: float, comment: str = "") -> None:
        """It takes the place of any earlier feedback on the run, and is erased with the run."""
        info = await self._find(run_id)
        given = {"score": score, "comment": comment, "by": self._by, "time": time.time()}
        await self._journal.store.keep(
            f"feedback/{info.id}\n", msgspec.json.encode(given), info.log
        )

    async def feedback(self, run_id: str) -> Json | None:
        kept = await self._journal.store.kept(f"feedback/{self._inner(run_id)}\n")
        return next(map(msgspec.json.decode, kept.values()), None)

    async def budget(self) -> Budget | None:
        return await self._journal.budget(self._prefix) if self._prefix else None

    async def facts(self, user: str | None) -> list[Fact]:
        """What the agents remember of a user, oldest first."""
        memories, _ = await self._service.catalog.memories()
        found = [await memory.facts(user=self._user(user)) for memory in memories]
        facts = {fact.id: fact for some in found for fact in some}.values()
        outward = (replace(fact, source=self.worded(fact.source)) for fact in facts)
        return sorted(outward, key=lambda fact: fact.time)

    async def forget(self, user: str | None, fact_id: str | None = None) -> None:
        """Erase one of a user's facts, or all of them."""
        self.need("chat")
        owner, (memories, lost) = self._user(user), await self._service.catalog.memories()
        if fact_id is None:
            for memory in memories:
                async with self._service.erasing:
                    await memory.erase(user=owner)
        elif not (any([await one.forget(fact_id, user=owner) for one in memories]) or lost):
            raise NotFound(f"There is no fact {fact_id!r}.")
        if lost:
            logger.error(_LOST, lost[0])
            raise Refusal(424, "One memory is out of reach, so facts may remain. See the log.")
