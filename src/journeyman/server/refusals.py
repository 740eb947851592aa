"""The ways in which a server says no, beside those of the library."""

from collections.abc import Iterator
from contextlib import contextmanager

from journeyman import errors
from journeyman.messages import Json

_STATUSES = {
    errors.NotFound: 404,
    errors.Busy: 409,
    errors.AlreadyAnswered: 409,
    errors.UsageError: 422,
}


class Refusal(errors.JourneymanError):
    """`wait` is the seconds after which the same request may succeed."""

    def __init__(
        self, status: int, message: str, wait: int | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.wait, self.code = status, wait, code

    def body(self, message: str | None = None) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": message or str(self), "type": kind, "code": self.code}}


def as_refusal(error: errors.JourneymanError) -> Refusal:
    if isinstance(error, Refusal):
        return error
    code = type(error).__name__
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Refusal(status, str(error), code=code)
    # Its own words name the server's files and hosts.
    return Refusal(503, f"The server cannot do that now ({code}).", 5, code)


@contextmanager
def once_recorded(run_id: str) -> Iterator[None]:
    """Clients and proxies retry a 503, and a second run would repeat the first one's effects."""
    try:
        yield
    except errors.JourneymanError as error:
        if as_refusal(error).status != 503:
            raise
        why = f"Run {run_id} is recorded and will resume, but this server cannot wait for it."
        raise Refusal(424, f"{why} Read /v1/runs/{run_id} later.") from None
