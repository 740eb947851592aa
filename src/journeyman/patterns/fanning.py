"""Many workers on one input, or one worker on many."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from journeyman import events as e
from journeyman.context import settled
from journeyman.errors import JourneymanError, UsageError
from journeyman.patterns.workers import GaveUp, Worker, at_least, work
from journeyman.scope import active
from journeyman.workflows import parallel

A = TypeVar("A")
B = TypeVar("B")


class Incomplete(JourneymanError):
    """Some inputs of a map failed. `results` and `errors` are keyed by the input's position."""

    def __init__(self, results: dict[int, Any], errors: dict[int, Exception]) -> None:
        # By position, since a replay ends its branches in another order.
        self.results, self.errors = dict(sorted(results.items())), dict(sorted(errors.items()))
        first, error = next(iter(self.errors.items()))
        super().__init__(
            f"{len(errors):,} of {len(errors) + len(results):,} inputs failed, the first at "
            f"position {first} ({type(error).__name__}: {error}). To do only those again, resume "
            "the workflow, or pass this error's results as `done`."
        )


@dataclass(frozen=True)
class Vote(Generic[B]):
    """The answer that won, with how many of the ballots. Failed voters count as ballots."""

    winner: B
    votes: int
    ballots: int


async def fan_out(value: A, /, **workers: Worker[A, Any]) -> dict[str, Any]:
    """Give one input to several workers at once, and gather their results by name.

    reviews = await fan_out(contract, legal=lawyer, money=accountant)
    """

    async def branch(name: str) -> Any:
        return await work(workers[name], value)

    return dict(zip(workers, await parallel(*map(branch, workers)), strict=True))


async def vote(
    value: A,
    *voters: Worker[A, B],
    times: int = 1,
    needed: int | None = None,
    key: Callable[[B], object] | None = None,
) -> Vote[B]:
    """Ask each voter `times` times. Raises `GaveUp` on a tie, or short of `needed` votes.

    By default more than half of the ballots are needed. Answers agree if their `key` does, or else
    if they are equal, for text apart from case, spacing and a full stop.

        spam = (await vote(mail, Agent(model, output=bool), times=5)).winner
    """
    at_least(1, times=times, voters=len(voters))
    ballots = times * len(voters)
    needed = ballots // 2 + 1 if needed is None else needed
    if not 1 <= needed <= ballots:
        raise UsageError(f"needed must be from 1 to the number of ballots, {ballots}.")

    async def ballot(number: int) -> B:
        return await work(voters[number % len(voters)], value)

    cast = await parallel(*map(ballot, range(ballots)), keep_errors=True)
    answers = [one for one in cast if not isinstance(one, Exception)]
    errors = [one for one in cast if isinstance(one, Exception)]
    keys = list(map(key or _plain, answers))
    agreeing = [keys.count(one) for one in keys]
    most = max(agreeing, default=0)
    if most >= needed and agreeing.count(most) == most:  # more would be those of a second leader
        return Vote(answers[agreeing.index(most)], most, ballots)
    why = "it is a tie" if most >= needed else f"{needed} are needed"
    failed = f" {len(errors)} failed, the first with: {errors[0]}" if errors else ""
    raise GaveUp(f"The leading answer has {most} of {ballots} votes, but {why}.{failed}", cast)


def _plain(answer: object) -> object:
    if isinstance(answer, str):
        return " ".join(answer.casefold().split()).removesuffix(".")
    return answer


async def map_each(
    worker: Worker[A, B],
    inputs: Iterable[A],
    *,
    limit: int = 16,
    progress: Callable[[e.Progressed], object] | None = None,
    done: Mapping[int, B] | None = None,
) -> list[B]:
    """The worker's result for each input, in order, with `limit` under way at a time.

    All inputs are tried. If any failed it then raises `Incomplete`, which has all results and
    errors. `done` has results that are known, by position.

        summaries = await map_each(summariser, pages, limit=8)
    """
    if isinstance(inputs, str | bytes | set | frozenset):
        raise UsageError(
            f"The inputs of a map must be a list or the like, not a {type(inputs).__name__}: "
            "results, and a resume, go by position."
        )
    items, results, scope = list(inputs), dict(done or {}), active()
    missing = [number for number in range(len(items)) if number not in results]
    total, errors = len(items), dict[int, Exception]()
    if odd := [key for key in results if key not in range(total)]:
        raise UsageError(f"done has the key {odd[0]!r}, which is no input's position, as an int.")

    async def report() -> None:
        count = len(results) + len(errors)
        if count * 100 // total > (count - 1) * 100 // total:  # at each whole percent
            event = e.Progressed(len(results), len(errors), total)
            if scope:
                scope.show(event)
            if progress:
                await settled(progress(event))

    async def branch(number: int, item: A) -> None:
        try:
            results[number] = await work(worker, item)
        except Exception as error:
            errors[number] = error
            raise  # so that the failure is not recorded as one that was dealt with
        finally:
            if number in results or number in errors:
                await report()

    try:
        await parallel(*(branch(n, items[n]) for n in missing), limit=limit)
    except Exception as error:
        if error not in errors.values() or (scope and scope.driver.fatal):
            raise
        raise Incomplete(results, errors) from error
    return [results[number] for number in range(total)]
