"""Everything that a run does is one of these events.

`Recorded` events go to the journal, and all else is a view of them. The others only stream.
"""

from typing import Any, Generic, Literal, TypeAlias, Union, cast

from msgspec import UNSET, Struct
from typing_extensions import TypeVar

from journeyman.messages import Assistant, Data, Json, Message, Stop, ToolResult, Usage

Output_co = TypeVar("Output_co", covariant=True, default=Any)
Effect: TypeAlias = Literal["read", "idempotent", "write"]
Status: TypeAlias = Literal["running", "interrupted", "paused", "finished", "failed", "cancelled"]
PendingKind: TypeAlias = Literal["approval", "unknown_outcome", "question", "budget"]
TaskStatus: TypeAlias = Literal["waiting", "running", "done", "failed"]


class Pending(Data, frozen=True):
    """Something that a paused run needs from a person. `key` is the call's `ctx.key`."""

    id: str
    kind: PendingKind
    reason: str
    tool: str | None = None
    arguments: Json = {}  # noqa: RUF012 (msgspec copies empty defaults)
    key: str = ""


class Task(Data, frozen=True):
    """One part of a plan. `needs` names the tasks whose results it waits for."""

    name: str
    goal: str
    needs: tuple[str, ...] = ()
    status: TaskStatus = "waiting"


class Event(Struct, kw_only=True, tag=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """`scope` is empty for the run itself, and a path for a child agent or a workflow's step."""

    scope: str = ""


class TextDelta(Event):
    text: str


class ReasoningDelta(Event):
    text: str


class PartialOutput(Event):
    """The typed output so far, as plain data. It has not been validated."""

    value: Any


class ReplyDiscarded(Event):
    """The deltas since the last `ModelReplied` are void: the request failed and is repeated."""

    reason: str


class Progressed(Event):
    """So many of a map's inputs have a result, and so many have failed."""

    done: int
    failed: int
    total: int


class Recorded(Event, kw_only=True):
    run: str = ""
    time: float = 0.0


class RunStarted(Recorded):
    name: str
    conversation: str | None = None
    user: str | None = None
    metadata: Json = {}
    arguments: Json | None = None  # of a workflow
    payer: str | None = None  # whose budget counts, if not the user's


class RunResumed(Recorded):
    name: str = ""
    workflow: bool = False


class RunInterrupted(Recorded):
    """Only observers hear of this. It is never stored, since a crash could not store it."""


class Prompted(Recorded):
    """An agent was given its task: any supplied history, then the prompt."""

    messages: tuple[Message, ...]


class Briefed(Recorded):
    """What the scope's model is sent beside the messages, from here on and after middleware.

    `brief` has the model, instructions, tools, output schema and settings. The journal leaves it
    out where the log has that `digest` already. `altered` means that the messages were not the
    scope's own, as in a request for a summary.
    """

    digest: str
    brief: Any = UNSET
    altered: bool = False


class Listed(Recorded):
    """The tools that a server offered, which a replay cannot ask it for."""

    source: str
    names: tuple[str, ...]


class ModelReplied(Recorded):
    message: Assistant
    usage: Usage
    model: str
    stop: Stop = "end"
    seconds: float = 0.0
    usd: float | None = None  # None: nobody had asked for the price


class AnswerRejected(Recorded):
    """The last reply will not do. The model is told why, unless the reply is `withdrawn`."""

    reason: str
    withdrawn: bool = False


class ToolStarted(Recorded):
    """The journal leaves out `arguments` that are as the model gave them."""

    call_id: str
    name: str
    arguments: Any = UNSET
    effect: Effect = "read"


class ToolFinished(Recorded):
    """The whole result. The model is shown the first `shown` characters, if that is set."""

    result: ToolResult
    seconds: float = 0.0
    shown: int | None = None
    links: bool = False


class StepStarted(Recorded):
    """A workflow's step or a child agent began. `digest` is a hash of its arguments."""

    call_id: str
    name: str
    digest: str
    effect: Effect = "read"


class StepFinished(Recorded):
    call_id: str
    result: Any = None
    error: str | None = None
    seconds: float = 0.0


class Reminded(Recorded):
    """Text was added to the last message, such as recalled facts or the scratchpad."""

    source: str
    text: str


class Compacted(Recorded):
    """The model sees less from here on, though the journal keeps everything.

    The first `dropped` messages give way to the `summary`, the results in `trimmed` are cut to
    so many characters, and `windows` has context sizes that were learnt from an overflow.
    """

    dropped: int = 0
    summary: str = ""
    trimmed: dict[str, int] = {}
    windows: dict[str, int] = {}


class ScratchpadSaved(Recorded):
    name: str
    value: Json


class HandedOff(Recorded):
    """Another agent has the conversation from here on."""

    to: str


class Planned(Recorded):
    """A plan or a to-do list, in place of this scope's last. `reason` is why that would not do."""

    tasks: tuple[Task, ...]
    reason: str = ""


class TaskChanged(Recorded):
    """`detail` is a goal, the start of a result, or an error. `wrote` names the task's writes, in a
    second event that comes before a new plan."""

    name: str
    status: TaskStatus
    detail: str = ""
    wrote: tuple[str, ...] = ()


class Tainted(Recorded):
    """Untrusted content came in by another way than a tool's result."""

    source: str


class Charged(Recorded):
    """Dollars were reserved for a model call or, if negative, given back after it."""

    usd: float


class Asked(Recorded):
    call_id: str
    pending: Pending


class Answered(Recorded):
    """`value` is the edited arguments, the reason for a denial, or the supplied result."""

    pending_id: str
    decision: Literal["approve", "deny", "resolve"]
    by: str
    value: Any = None


class RunPaused(Recorded):
    pending: tuple[Pending, ...]


class RunFinished(Recorded, Generic[Output_co]):
    """The journal leaves out an agent's `output`, which is its last reply."""

    output: Output_co = cast("Any", UNSET)


class RunFailed(Recorded):
    error: str
    message: str


class RunCancelled(Recorded):
    reason: str
    by: str


STATUS_AFTER: dict[type[Recorded], Status] = {
    RunStarted: "running",
    RunResumed: "running",
    RunPaused: "paused",
    RunFinished: "finished",
    RunFailed: "failed",
    RunCancelled: "cancelled",
}

# Spelt out, so that a type checker knows the output of a `RunFinished` in a stream.
Streamed: TypeAlias = (
    TextDelta | ReasoningDelta | PartialOutput | ReplyDiscarded | Progressed
    | RunStarted | RunResumed | RunPaused | RunFinished[Output_co] | RunFailed | RunCancelled
    | Prompted | Briefed | Listed | Reminded | Compacted | ModelReplied | AnswerRejected | Charged
    | ToolStarted | ToolFinished | StepStarted | StepFinished | Asked | Answered | Tainted
    | ScratchpadSaved | HandedOff | Planned | TaskChanged
)  # fmt: skip
AnyRecorded: Any = Union[tuple(Recorded.__subclasses__())]  # noqa: UP007 (for decoders)
