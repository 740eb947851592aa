"""The models that ship with Journeyman, and the names that select them."""

from typing import TYPE_CHECKING

from journeyman.lazy import exports

if TYPE_CHECKING:
    from journeyman.models.anthropic import Anthropic as Anthropic
    from journeyman.models.chat import OpenAIChat as OpenAIChat
    from journeyman.models.gemini import Gemini as Gemini
    from journeyman.models.local import Local as Local
    from journeyman.models.names import resolve as resolve
    from journeyman.models.ollama import Ollama as Ollama
    from journeyman.models.presets import VLLM as VLLM
    from journeyman.models.presets import Azure as Azure
    from journeyman.models.presets import AzureChat as AzureChat
    from journeyman.models.presets import DeepSeek as DeepSeek
    from journeyman.models.presets import Groq as Groq
    from journeyman.models.presets import LlamaCpp as LlamaCpp
    from journeyman.models.presets import LMStudio as LMStudio
    from journeyman.models.presets import Mistral as Mistral
    from journeyman.models.presets import OpenRouter as OpenRouter
    from journeyman.models.react_protocol import react as react
    from journeyman.models.responses import OpenAIResponses as OpenAIResponses
    from journeyman.models.small import guided as guided
    from journeyman.models.steps_protocol import steps as steps

_MODULES = {
    "anthropic": ["Anthropic"],
    "chat": ["OpenAIChat"],
    "gemini": ["Gemini"],
    "local": ["Local"],
    "names": ["resolve"],
    "ollama": ["Ollama"],
    "presets": [
        *("Azure", "AzureChat", "DeepSeek", "Groq", "LlamaCpp"),
        *("LMStudio", "Mistral", "OpenRouter", "VLLM"),
    ],
    "react_protocol": ["react"],
    "responses": ["OpenAIResponses"],
    "small": ["guided"],
    "steps_protocol": ["steps"],
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = exports(__name__, _MODULES)
