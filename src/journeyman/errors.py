"""Every way in which Journeyman says no."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from journeyman.run import Run

# It is here since all that logs imports this module. Without it, Python prints warnings.
logging.getLogger("journeyman").addHandler(logging.NullHandler())


class JourneymanError(Exception):
    """The root of all our errors. `run` is the run that the error ended, if there was one."""

    run: "Run[Any] | None" = None

    def of(self, run: "Run[Any]") -> Self:
        self.run = run
        return self


class UsageError(JourneymanError, ValueError):
    """The program, or its configuration, asks for something that cannot work."""


class ToolError(JourneymanError):
    """Raise this in a tool to give the model exactly this message."""


class InvalidOutput(JourneymanError):
    """The model gave no whole, valid answer within `Limits.retries`."""


class LimitExceeded(JourneymanError):
    """The run reached one of its `Limits`."""


class Blocked(JourneymanError):
    """A guard refused the prompt or the answer."""


class Cancelled(JourneymanError):
    """The run was cancelled, which is final."""


class NotFinished(JourneymanError):
    """The run has no output."""


class Diverged(JourneymanError):
    """The code no longer fits what the journal holds."""


class StepFailed(JourneymanError):
    """A step or a child agent failed. A replay raises this too, so catch it, not its cause."""


class CodeFailed(JourneymanError):
    """The program's own code, other than a tool, raised the error that is this one's cause."""


class Busy(JourneymanError):
    """Another driver is working on this conversation."""

    @classmethod
    def driven(cls, log: str) -> Self:
        return cls(f"A run is active in {log.lstrip('~')!r}. Try again when it has ended.")

    @classmethod
    def lost(cls, log: str) -> Self:
        return cls(f"{log.lstrip('~')!r} was taken over or deleted by someone else.")

    @classmethod
    def taken(cls, name: str) -> Self:
        return cls(f"The journal already has {name.lstrip('~')!r}.")


class NotFound(JourneymanError, LookupError):
    """The journal has no such run, conversation or pending request."""


class AlreadyAnswered(JourneymanError):
    """The request has had its answer, and the first answer wins."""


class JournalError(JourneymanError):
    """The journal cannot be read or written."""


class ModelError(JourneymanError):
    """A model call failed.

    `status` is the HTTP status of a refusal, `wait` the seconds that the endpoint asked for,
    and `billed` whether the provider may have charged for the attempt.
    """

    retryable = False

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        wait: float | None = None,
        billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.status, self.wait, self.billed = status, wait, billed


class BadKey(ModelError):
    """The API key is missing, wrong or lacks the right."""


class UnknownModel(ModelError):
    """The endpoint has no model of that name."""


class QuotaSpent(ModelError):
    """The account is out of money or quota, so asking again cannot help."""


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class Refused(ModelError):
    """The model or a content filter declined to answer."""


class Unavailable(ModelError):
    """The endpoint could not be reached, broke down, stalled or sent half a reply."""

    retryable = True


class RateLimited(ModelError):
    """The endpoint wants fewer requests."""

    retryable = True


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs the {extra!r} extra ({error.name} is missing): "
            f"pip install 'journeyman[{extra}]'"
        ) from None
