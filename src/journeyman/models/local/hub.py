"""Model repositories on the Hugging Face hub, and what is already cached of them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import httpx2
from huggingface_hub import HfApi, constants, errors, hf_hub_download

from journeyman.errors import ModelError, Unavailable, UnknownModel
from journeyman.models.local.progress import bar_class, check
from journeyman.secrets import scrub


def snapshot(repository: str) -> Path | None:
    """The folder with the files downloaded so far. It uses no network."""
    cache = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    try:
        return cache / "snapshots" / (cache / "refs" / "main").read_text().strip()
    except OSError:
        return None


def listing(repository: str) -> list[str]:
    with _talking_about(repository):
        info = HfApi().model_info(repository, timeout=30)
    return [file.rfilename for file in info.siblings or ()]


def download(repository: str, names: Sequence[str], stop: Event) -> Path:
    """Fetch the files that are missing, and give the folder that holds them."""
    for name in names:
        check(stop)
        is_large = name.endswith((".gguf", ".safetensors"))
        bar = bar_class(stop, shown=is_large)
        with _talking_about(repository):
            file = Path(hf_hub_download(repository, name, tqdm_class=bar))
    return file.parents[name.count("/")]


@contextmanager
def _talking_about(repository: str) -> Iterator[None]:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # The client logs each retry, and advertises accounts, between the lines of our output.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except (OSError, httpx2.HTTPError, RuntimeError) as error:
        raise _explained(repository, error) from None


def _explained(repository: str, error: BaseException) -> ModelError:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if status in (401, 403, 404, 451):
        return UnknownModel(
            f"The Hugging Face hub has no model {repository}, or refuses it (HTTP {status}). "
            "Check the name. For a private or gated model, run `hf auth login` first.",
            status=status,
        )
    cause = scrub(str(error)).partition("\n")[0].rstrip(".") or type(error).__name__
    failure = Unavailable(
        f"Cannot download {repository} from the Hugging Face hub: {cause}. Check the network "
        "and the free disk space, or name a model on disk, as in 'local:/path/model.gguf'."
    )
    failure.retryable = False  # the hub's client has retried already
    return failure
