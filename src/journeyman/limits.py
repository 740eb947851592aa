"""How far a run may go."""

from dataclasses import dataclass, fields

from journeyman.errors import UsageError


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on one run, child agents included. `None` lifts a limit.

    Agent(model, limits=Limits(steps=10, usd=0.25))

    Args:
        steps: Model replies.
        tokens: Input and output tokens; no request starts once they are used up.
        usd: Dollars, reserved before each request. The run pauses when they do not suffice.
        seconds: Time from each start or resume.
        retries: How often the model may try again after a cut, empty or invalid answer.
        result_chars: How much of a tool's result the model sees at once.
        context: The tokens near which old messages are summarised, if the window is not to decide.
        turns: How many of the latest turns the model sees, this one included.
        tools: How many tools the model is shown whole. With more, it searches among them.
    """

    steps: int | None = 50
    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    retries: int | None = 2
    result_chars: int | None = 30_000
    context: int | None = None
    turns: int | None = None
    tools: int | None = 40

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise UsageError(
                    f"Limits.{field.name} must be None or a number from 0 up, not {value!r}."
                )
