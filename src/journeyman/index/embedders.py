"""Models that turn a text into a vector of its meaning."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from journeyman.errors import ModelError, UsageError, needs_extra
from journeyman.threads import in_thread

DEFAULT = "Xenova/all-MiniLM-L6-v2"


class Embedder(ABC):
    """Subclass this to bring your own model.

    An index records `name`, so change it whenever the vectors change. `floor` is the cosine below
    which this model's texts are unrelated.
    """

    name: str = "custom"
    floor: float = 0.25

    @abstractmethod
    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text."""

    async def embed_queries(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """For a model that treats queries in its own way."""
        return await self.embed(texts)


class LocalEmbedder(Embedder):
    """A sentence encoder with mean pooling that runs in this process. It downloads at first use.

    `model` is a Hugging Face repository or a folder, with `tokenizer.json` and an ONNX file.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT) -> None:
        folder = os.path.expanduser(model)
        is_folder = model != DEFAULT and os.path.isdir(folder)  # which nobody may have named
        self._model = os.path.abspath(folder) if is_folder else os.fspath(model)
        self.name = f"local:{self._model}"

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        def embed() -> Sequence[Sequence[float]]:
            with needs_extra("knowledge"):
                from journeyman.index.encoder import load

                return list(map(load(self._model).encode, texts))

        return await in_thread(embed)


class OpenAIEmbedder(Embedder):
    """Any endpoint with OpenAI's `/embeddings`. It takes the options of `OpenAIChat`.

    OpenAIEmbedder("nomic-embed-text", base_url="http://localhost:11434/v1")
    """

    def __init__(self, name: str, **options: Any) -> None:
        from journeyman.models import OpenAIChat

        self._remote = OpenAIChat(name, **options)
        self.name = f"openai:{name}"

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        remote, attempt = self._remote, 0
        remote.check_ready()
        # An empty or overlong text would be refused each time, and hold up all the others.
        given = [text.encode()[:8000].decode(errors="ignore").strip() or "-" for text in texts]
        while True:
            try:
                reply = await remote.inquire("embeddings", {"input": given})
                found = sorted(reply["data"], key=lambda one: one.get("index", 0))
                return [one["embedding"] for one in found]
            except (LookupError, TypeError, AttributeError):
                raise ModelError(f"{self.name} sent no embeddings. Is base_url right?") from None
            except ModelError as error:
                if not error.retryable or attempt >= remote.retries or (error.wait or 0) > 60:
                    raise
                await asyncio.sleep(2**attempt / 2 if error.wait is None else error.wait)
                attempt += 1


def resolve(choice: str | Embedder | None) -> Embedder | None:
    """The names are "local", "local:REPO_OR_FOLDER", "openai:NAME", "none" and "auto"."""
    if choice == "auto":
        installed = all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub")))
        choice = os.environ.get("JOURNEYMAN_EMBEDDER") or ("local" if installed else None)
    if choice is None or isinstance(choice, Embedder):
        return choice
    provider, _, name = str(choice).strip().partition(":")
    if provider == "none":
        return None
    if provider == "local":
        return LocalEmbedder(name or DEFAULT)
    if provider == "openai":
        return OpenAIEmbedder(name)
    raise UsageError(
        f"Unknown embedder {choice!r}. Use 'local', 'local:REPO', 'openai:NAME' or 'none'."
    )
