"""A model makes a plan, workers carry it out, and a setback leads to a new plan."""

import asyncio
import graphlib
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Literal

from pydantic import BaseModel, Field, create_model
from typing_extensions import TypeVar

from journeyman import events as e
from journeyman.agent import Agent
from journeyman.errors import StepFailed, UsageError
from journeyman.model import Model
from journeyman.patterns.workers import (
    Check,
    GaveUp,
    Worker,
    as_text,
    at_least,
    in_one_run,
    objection,
    once,
    work,
)
from journeyman.scope import Scope, active
from journeyman.workflows import parallel

T = TypeVar("T", default=str)
_PLANNER = """\
Break the goal into as few tasks as it takes, and at most {most}. Give each a short name, and a \
goal that makes sense by itself. Under `needs`, name the tasks whose results it uses: it sees no \
others. Tasks that do not need each other run at the same time. Plan no task for the final answer, \
which is written from the results.

Those who do the tasks:
{workers}"""
_FAILED = re.compile(r"\W*FAILED\b\W*")


class Task(BaseModel):
    name: str = Field(min_length=1, max_length=80)
    goal: str = Field(min_length=1)
    needs: list[str] = []


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """The answer, and each finished task's result as text, by the task's name."""

    output: T
    results: dict[str, str]


async def plan_and_execute(
    goal: str,
    workers: Worker[str, Any] | Mapping[str, Worker[str, Any]],
    *,
    model: str | Model | None = None,
    answer: Worker[str, T] | None = None,
    check: Check[T] | None = None,
    replans: int = 2,
    max_tasks: int = 12,
    limit: int = 8,
) -> Outcome[T]:
    """Reach a goal by a plan. Each task starts as soon as those that it needs are done.

        outcome = await plan_and_execute("Compare the rents of Oslo and Rome", researcher)

    Args:
        workers: One, or several by name for the planner to choose from. A task fails if its
            worker raises, or begins its answer with FAILED, as the prompt invites it to.
        model: The planner's. By default that of the first worker which is an agent.
        answer: Writes the output from the results. By default the planner's model, as text.
        check: The constraints on the output. Its objection leads to a new plan.
        replans: How many more plans may follow the first, before `GaveUp` is raised.
        limit: How many tasks run at a time.
    """
    at_least(0, replans=replans)
    at_least(1, max_tasks=max_tasks, limit=limit)
    team = dict(workers) if isinstance(workers, Mapping) else {"worker": workers}
    if not (team and goal.strip()):
        raise UsageError("A plan needs a goal, and at least one worker.")
    model = model or next((one.model for one in team.values() if isinstance(one, Agent)), None)
    writer: Any = answer or Agent(model, name="answer")

    async def run() -> Outcome[T]:
        project = _Project(goal, team, model, max_tasks, limit)
        for _ in range(replans + 1):
            setback = await project.execute(await project.plan())
            if not setback:
                output = await work(writer, project.story("Now give the answer to the goal."))
                if not (fault := check and await objection(check, output)):
                    return Outcome(output, project.results)
                setback = f"This answer was rejected: {as_text(output)}\nThe reason: {fault}"
            project.setbacks.append(setback)
        raise GaveUp(f"The goal was not reached in {replans + 1} plans. {setback}", project.results)

    return await in_one_run("plan", run)


class _Project:
    """One goal, through all its plans."""

    def __init__(
        self,
        goal: str,
        team: Mapping[str, Worker[str, Any]],
        model: str | Model | None,
        max_tasks: int,
        limit: int,
    ) -> None:
        self.scope, self.goal, self.team, self.max_tasks = _here(), goal, team, max_tasks
        self.done: dict[str, Task] = {}
        self.results: dict[str, str] = {}
        self.setbacks: list[str] = []
        self.ended: dict[str, tuple[e.TaskStatus, str, Scope]] = {}  # the last plan's tasks
        self.room = asyncio.Semaphore(limit)
        kind: Any = Task
        if len(team) > 1:
            names: Any = Literal.__getitem__(tuple(team))
            kind = create_model("Task", __base__=Task, worker=(names, ...))
        self.kind = kind
        listed = "\n".join(f"- {name}: {_describe(one)}" for name, one in team.items())
        self.planner: Agent[Any, Any] = Agent(
            model,
            name="planner",
            instructions=_PLANNER.format(most=max_tasks, workers=listed),
            output=create_model("Plan", tasks=(list[kind], Field(max_length=max_tasks))),
            validate=lambda plan: self.validate(plan.tasks),
        )

    def story(self, request: str, names: list[str] | None = None) -> str:
        """A prompt with the results of the named tasks, or else with all that has happened."""
        parts = [f"The goal: {self.goal}"]
        for name in self.done if names is None else names:
            parts.append(f"Task {name} is done: {self.done[name].goal}\n{self.results[name]}")
        return "\n\n".join([*parts, *self.setbacks, request])

    async def plan(self) -> list[Task]:
        async def ask() -> Any:
            again = "Plan what is left to do, by another way. Tasks that are done do not run again."
            plan = await self.planner(self.story(again if self.setbacks else "Make a plan."))
            shown = [
                e.Task(t.name, t.goal, tuple(t.needs), "done" if t.name in self.done else "waiting")
                for t in plan.tasks
            ]
            for name, (status, detail, scope) in self.ended.items():
                if wrote := _writes(scope):  # a new task may repeat them, so they need approval
                    self.scope.note(e.TaskChanged(name, status, detail, wrote), show=False)
            self.scope.note(e.Planned(tuple(shown), "".join(self.setbacks[-1:])))
            return plan.model_dump()["tasks"]

        tasks = map(self.kind.model_validate, await once("plan", self.goal, ask))
        return [task for task in tasks if task.name not in self.done]

    def validate(self, tasks: list[Task]) -> None:
        if not (tasks or self.done):
            raise ValueError("the plan has no task")
        needs: dict[str, list[str]] = {}
        for task in tasks:
            if task.name in needs or self.done.get(task.name, task).goal != task.goal:
                raise ValueError(f"the name {task.name!r} is taken by another task")
            needs[task.name] = task.needs
        known = needs | self.done
        for task in tasks:
            if unknown := [name for name in task.needs if name not in known]:
                raise ValueError(
                    f"{task.name!r} needs {unknown[0]!r}, but there is no such task. "
                    f"The tasks are {', '.join(map(repr, known))}"
                )
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = " needs ".join(map(repr, reversed(error.args[1])))
            raise ValueError(f"the plan has a cycle: {cycle}") from None

    async def execute(self, tasks: list[Task]) -> str:
        """Do all that can be done. Gives what went wrong."""
        over, earlier = {task.name: asyncio.Event() for task in tasks}, list(self.done)
        failures: dict[str, str] = {}
        self.ended = {}

        async def branch(task: Task) -> None:
            try:
                for name in over.keys() & task.needs:
                    await over[name].wait()
                if all(name in self.done for name in task.needs):  # or one failed, or is paused
                    async with self.room:
                        self.results[task.name] = await self.perform(task)
                    self.done[task.name] = task
                    self.ended[task.name] = "done", self.results[task.name][:200], _here()
            except StepFailed as error:
                why = _cause(error)
                if wrote := _writes(_here()):
                    why += f" (It had called {', '.join(wrote)}.)"
                failures[task.name] = f"Task {task.name} ({task.goal}) failed: {why}"
                self.ended[task.name] = "failed", why, _here()
                raise  # or the failure would be recorded, and a resume could not try again
            finally:
                over[task.name].set()

        with suppress(StepFailed):
            await parallel(*map(branch, tasks), limit=self.max_tasks)
        # Later prompts must not depend on the order in which the tasks ended.
        order = [name for name in [*earlier, *over] if name in self.done]
        self.done = {name: self.done[name] for name in order}
        self.results = {name: self.results[name] for name in order}
        return "\n".join(failures[name] for name in over if name in failures)

    async def perform(self, task: Task) -> str:
        worker = self.team[getattr(task, "worker", next(iter(self.team)))]
        request = (
            f"Do only this task, and give its result: {task.goal}\n"
            "If it cannot be done, answer FAILED: and the reason."
        )

        async def attempt() -> str:
            if not _here().state.attempts:  # or else it is resumed
                self.scope.note(e.TaskChanged(task.name, "running", task.goal))
            try:
                result = as_text(await work(worker, self.story(request, task.needs)))
                if admission := _FAILED.match(result):
                    raise StepFailed(result[admission.end() :] or "It gave no reason.")
            except Exception as error:
                self.scope.note(e.TaskChanged(task.name, "failed", _cause(error)))
                raise StepFailed(_cause(error)) from error
            self.scope.note(e.TaskChanged(task.name, "done", result[:200]))
            return result

        return await once("task", task, attempt)  # type: ignore[no-any-return]


def _here() -> Scope:
    scope = active()
    assert scope
    return scope


def _cause(error: Exception) -> str:
    if isinstance(error, StepFailed):
        return str(error).removeprefix("task failed: StepFailed: ")
    return f"{type(error).__name__}: {error}"


def _writes(scope: Scope) -> tuple[str, ...]:
    """The names of the writes in and below a scope that took effect, or may have."""
    names = set()
    for path, state in scope.driver.log.scopes.items():
        for attempt in state.attempts.values() if f"{path}/".startswith(f"{scope.path}/") else ():
            refused = isinstance(attempt.finished, e.ToolFinished) and attempt.finished.result.error
            if attempt.started and attempt.started.effect == "write" and not refused:
                names.add(attempt.started.name)
    return tuple(sorted(names))


def _describe(worker: object) -> str:
    if not isinstance(worker, Agent):
        return (inspect.getdoc(worker) or "").partition("\n\n")[0]
    brief = worker.brief
    role = brief.instructions[:300] if isinstance(brief.instructions, str) else ""
    tools = [*brief.tools, *(type(one).__name__ for one in brief.tool_sets)]
    return f"{role} Tools: {', '.join(tools[:40]) or 'none'}.".strip()
