"""Services that speak one of OpenAI's formats, each with its address, its key and its quirks."""

import re
from collections.abc import Mapping
from typing import ClassVar

from journeyman.errors import UsageError
from journeyman.messages import Assistant, Json
from journeyman.model import ModelCall
from journeyman.models import wire
from journeyman.models.chat import OpenAIChat
from journeyman.models.remote import RemoteModel
from journeyman.models.responses import OpenAIResponses


class _Compatible(OpenAIChat):
    url_variables: ClassVar[tuple[str, ...]] = ()
    header_variables: ClassVar[Mapping[str, str]] = {}
    media_types: tuple[str, ...] = wire.IMAGES
    is_vendor = False  # none takes all that OpenAI does


class _SelfHosted(_Compatible):
    self_hosted = True

    def complete_url(self, base_url: str) -> str:
        return f"{base_url}/v1" if base_url.count("/") == 2 else base_url


class LlamaCpp(_SelfHosted):
    """llama.cpp's server, which takes any name: `LlamaCpp("default")`."""

    provider = "llamacpp"
    default_url = "http://localhost:8080/v1"
    url_variables = ("LLAMACPP_BASE_URL",)
    key_variables = ("LLAMA_API_KEY",)
    lacks = frozenset({"tool_choice"})  # it takes a tool's name for "auto"

    async def prepare(self, call: ModelCall) -> None:
        if call.tools:
            await self.check_template()


class VLLM(_SelfHosted):
    """A vLLM server: `VLLM("Qwen/Qwen3-8B")`."""

    provider = "vllm"
    default_url = "http://localhost:8000/v1"
    url_variables = ("VLLM_BASE_URL",)
    key_variables = ("VLLM_API_KEY",)


class LMStudio(_SelfHosted):
    """LM Studio's server: `LMStudio("qwen/qwen3-8b")`."""

    provider = "lmstudio"
    default_url = "http://localhost:1234/v1"
    url_variables = ("LMSTUDIO_BASE_URL",)
    key_variables = ("LMSTUDIO_API_KEY",)


class OpenRouter(_Compatible):
    """OpenRouter: `OpenRouter("anthropic/claude-sonnet-4.6")`."""

    provider = "openrouter"
    default_url = "https://openrouter.ai/api/v1"
    key_variables = ("OPENROUTER_API_KEY",)
    media_types = (*wire.IMAGES, wire.PDF)

    def body(self, call: ModelCall) -> Json:
        body = super().body(call)
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort}
        if self.name.lstrip("~").startswith("anthropic/"):
            body["cache_control"] = {"type": "ephemeral"}
        return body


class DeepSeek(_Compatible):
    """DeepSeek: `DeepSeek("deepseek-flash")`."""

    provider = "deepseek"
    default_url = "https://api.deepseek.com"
    key_variables = ("DEEPSEEK_API_KEY",)

    def body(self, call: ModelCall) -> Json:
        body = super().body(call)
        if "response_format" in body:
            body["response_format"] = {"type": "json_object"}
        if call.settings.reasoning == "none":
            del body["reasoning_effort"]
            body["thinking"] = {"type": "disabled"}
        return body

    def said(self, message: Assistant) -> list[Json]:
        """A turn with calls is refused without the field, even if another model made it."""
        return [({"reasoning_content": ""} if message.calls else {}) | super().said(message)[0]]


class Groq(_Compatible):
    """Groq: `Groq("openai/gpt-oss-120b")`."""

    provider = "groq"
    default_url = "https://api.groq.com/openai/v1"
    key_variables = ("GROQ_API_KEY",)


class Mistral(_Compatible):
    """Mistral: `Mistral("mistral-large-latest")`."""

    provider = "mistral"
    default_url = "https://api.mistral.ai/v1"
    key_variables = ("MISTRAL_API_KEY",)

    def call_id(self, id: str) -> str:
        return id if re.fullmatch(r"[A-Za-z0-9]{9}", id) else wire.digest(id)[:9]

    def body(self, call: ModelCall) -> Json:
        body = super().body(call)
        body.pop("stream_options", None)  # usage comes unasked
        return body

    def heard(self, messages: list[wire.Heard]) -> list[Json]:
        """A user's message may not follow a tool's."""
        sent = super().heard(messages)
        if 0 < (results := sum(one["role"] == "tool" for one in sent)) < len(sent):
            sent.insert(results, {"role": "assistant", "content": "OK."})
        return sent


class _OnAzure(RemoteModel):
    default_url = ""
    url_variables: ClassVar[tuple[str, ...]] = ("AZURE_OPENAI_ENDPOINT",)
    key_variables: ClassVar[tuple[str, ...]] = ("AZURE_OPENAI_API_KEY",)
    header_variables: ClassVar[Mapping[str, str]] = {}
    is_vendor: ClassVar[bool | None] = True

    def complete_url(self, base_url: str) -> str:
        if not base_url:
            raise UsageError(
                "Azure needs your resource's address, such as https://NAME.openai.azure.com. "
                "Set AZURE_OPENAI_ENDPOINT, or pass base_url."
            )
        return re.sub(r"/openai(/v1)?$", "", base_url) + "/openai/v1"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"api-key": key} if key else {}


class Azure(_OnAzure, OpenAIResponses):
    """A deployment on Azure OpenAI, through Responses: `Azure("my-deployment")`."""

    provider = "azure"


class AzureChat(_OnAzure, OpenAIChat):
    """A deployment on Azure that offers only Chat Completions: `AzureChat("my-deployment")`."""

    provider = "azure-chat"
