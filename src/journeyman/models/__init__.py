"""The models that ship with Journeyman, and the names that select them."""

import os

from journeyman.errors import UsageError
from journeyman.model import Model
from journeyman.models.chat import OpenAIChat

__all__ = ["OpenAIChat", "resolve"]


def resolve(model: str | Model | None, *, base_url: str | None = None) -> Model:
    """The model that a name such as "local" or "openai-chat:NAME" stands for.

    `None` means `JOURNEYMAN_MODEL`, or else "local".
    """
    if isinstance(model, Model):
        return model
    if model is None:
        model = os.environ.get("JOURNEYMAN_MODEL") or "local"
    if not isinstance(model, str):
        raise UsageError(f"A model must be a name or a Model, not {type(model).__name__}.")
    if base_url:
        if model == "local":
            raise UsageError("A base URL needs the name of a model that it serves.")
        return OpenAIChat(model.removeprefix("openai-chat:"), base_url=base_url)
    provider, _, name = model.strip().partition(":")
    if provider == "local":
        from journeyman.models.local import Local

        return Local(name or None)
    if provider == "openai-chat":
        return OpenAIChat(name)
    raise UsageError(f"Unknown model {model!r}. Use 'local' or 'openai-chat:NAME'.")
