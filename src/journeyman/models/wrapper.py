"""A model that stands in front of another."""

from typing import Any

from journeyman.model import Model
from journeyman.models.names import resolve


def _inner(name: str) -> Any:
    return property(lambda self: getattr(self.model, name))


class Wrapper(Model):
    """Has the name, price and limits of `model`, some of which are known only after loading."""

    provider = _inner("provider")
    name = _inner("name")
    price = _inner("price")
    window = _inner("window")
    retries = _inner("retries")

    def __init__(self, model: str | Model) -> None:
        self.model = resolve(model)
        self.most_requests = self.model.most_requests

    # One that middleware makes anew for each call is still the same model to the meter.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), id(self.model)))
