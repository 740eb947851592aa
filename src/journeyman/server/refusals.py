"""The ways in which a server says no, beside those of the library."""

from journeyman import errors
from journeyman.messages import Json


class Refusal(errors.JourneymanError):
    """`wait` is the seconds after which the same request may succeed."""

    def __init__(self, status: int, message: str, wait: int | None = None) -> None:
        super().__init__(message)
        self.status, self.wait = status, wait

    def body(self, message: str | None = None) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": message or str(self), "type": kind}}


def as_refusal(error: errors.JourneymanError) -> Refusal:
    match error:
        case Refusal():
            return error
        case errors.NotFound():
            return Refusal(404, str(error))
        case errors.Busy() | errors.AlreadyAnswered():
            return Refusal(409, str(error))
        case errors.UsageError():
            return Refusal(422, str(error))
    # Its own words name the server's files and hosts.
    return Refusal(503, f"The server cannot do that now ({type(error).__name__}).", 5)
