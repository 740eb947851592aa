"""From a name such as "anthropic:claude-sonnet-5-6" to a model."""

import os
import re
from collections.abc import Callable
from typing import Any

from journeyman import models
from journeyman.errors import UsageError
from journeyman.model import Model

_PROVIDERS = {
    "openai": "OpenAIResponses",
    "openai-chat": "OpenAIChat",
    "anthropic": "Anthropic",
    "gemini": "Gemini",
    "ollama": "Ollama",
    "llamacpp": "LlamaCpp",
    "vllm": "VLLM",
    "lmstudio": "LMStudio",
    "openrouter": "OpenRouter",
    "azure": "Azure",
    "azure-chat": "AzureChat",
    "deepseek": "DeepSeek",
    "groq": "Groq",
    "mistral": "Mistral",
}
_SPELLINGS = {"google": "gemini", "llama.cpp": "llamacpp", "lm-studio": "lmstudio"}
_MISTRAL_WITH_TAG = re.compile(r"mistral:(latest|instruct|v?\d.*)")  # a model's name in Ollama


def resolve(model: str | Model | None, *, base_url: str | None = None, **options: Any) -> Model:
    """The model that a name such as "local" or "openai:NAME" stands for.

        resolve("react:ollama:gemma3")

    `None` means `JOURNEYMAN_MODEL`, or else "local". `base_url` replaces the provider's URL, and
    makes a name without a provider mean `OpenAIChat`. `options` go to the model's class.
    """
    if isinstance(model, Model):
        return model
    if model is None:
        model = os.environ.get("JOURNEYMAN_MODEL") or "local"
    if not isinstance(model, str):
        raise UsageError(f"A model must be a name or a Model, not {type(model).__name__}.")
    prefix, colon, name = (part.strip() for part in model.partition(":"))
    provider = _SPELLINGS.get(prefix.lower(), prefix.lower())
    if provider in ("react", "steps", "guided") and colon:
        inner = resolve(name, base_url=base_url, **options)
        wrap: Callable[[Model], Model] = getattr(models, provider)
        return wrap(inner)
    if provider == "local":
        if base_url:
            raise UsageError("A base URL needs the name of a model that it serves.")
        return models.Local(name or None, **options)
    if base_url and (provider not in _PROVIDERS or not colon or _MISTRAL_WITH_TAG.match(model)):
        return models.OpenAIChat(model.strip(), base_url=base_url, **options)
    if provider not in _PROVIDERS or not name:
        raise UsageError(
            f"Unknown model {model!r}. Use 'local' or 'PROVIDER:NAME', where PROVIDER is one of "
            f"{', '.join(_PROVIDERS)}. For any other server, give a base URL too."
        )
    make: Callable[..., Model] = getattr(models, _PROVIDERS[provider])
    return make(name, base_url=base_url or None, **options)
