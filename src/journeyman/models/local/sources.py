"""From the name of a model to a GGUF file on disk."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from threading import Event

from journeyman.errors import ModelError, Unavailable, UnknownModel, needs_extra
from journeyman.home import home
from journeyman.models.local.progress import say

DEFAULT = "Qwen/Qwen3-4B-GGUF"
FALLBACK = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL_MODEL = 3e9  # weights; below this, four bits cost much and save little
_SIZE = re.compile(r"-(\d+(?:\.\d+)?)([BM])(?=[-_.])", re.IGNORECASE)  # as in Qwen3-1.7B-Q8_0.gguf
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_SETTINGS = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def gguf_path(source: str | PathLike[str] | None = None, *, stop: Event | None = None) -> Path:
    """The GGUF file for a source that `Local` takes, downloaded and converted if need be.

    This blocks. Setting `stop` from another thread ends the work with `Abandoned`.

        gguf_path("HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0")
    """
    return locate(None if source is None else os.fspath(source), stop or Event())[1]


def default_name() -> str:
    return FALLBACK if _refusal_note().exists() else DEFAULT


def locate(source: str | None, stop: Event) -> tuple[str, Path]:
    """The name of the model that `source` turns out to be, and its file."""
    with needs_extra("local"):
        try:
            return (source, _named(source, stop)) if source else _default(stop)
        except OSError as error:
            raise ModelError(
                f"Cannot prepare the model {source or default_name()}: {error}. Check the "
                "permissions and the free space, or point JOURNEYMAN_HOME at another folder."
            ) from None


def _default(stop: Event) -> tuple[str, Path]:
    if default_name() == DEFAULT:
        try:
            return DEFAULT, _from_repository(DEFAULT, "", stop)
        except UnknownModel:
            _refusal_note().parent.mkdir(parents=True, exist_ok=True)
            _refusal_note().write_text(f"Delete this file to ask the hub for {DEFAULT} again.\n")
        except Unavailable:
            if not _already_converted(FALLBACK, ""):
                raise
    _announce_fallback(home())
    return FALLBACK, _from_repository(FALLBACK, "", stop)


@cache
def _announce_fallback(once_for: Path) -> None:
    say(f"Using {FALLBACK}, because the hub did not give out {DEFAULT}.")


def _refusal_note() -> Path:
    return home() / "models" / "default-refused.txt"


def _named(source: str, stop: Event) -> Path:
    name, colon, variant = source.rpartition(":")
    if not colon or len(name) < 2 or Path(source).expanduser().exists():  # C:\ has a colon too
        name, variant = source, ""
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return path
    if path.is_dir():
        return _from_folder(path, variant, stop)
    if not _REPOSITORY.fullmatch(name) or (name.endswith(".gguf") and path.parent.is_dir()):
        raise UnknownModel(
            f"There is no file or folder {path}. Name a GGUF file, a model's folder, or a "
            "repository as OWNER/NAME."
        )
    file = _from_repository(name, variant, stop)
    if name == DEFAULT:
        _refusal_note().unlink(missing_ok=True)
    return file


def _from_folder(folder: Path, variant: str, stop: Event) -> Path:
    names = sorted(file.name for file in folder.iterdir())
    if chosen := _choose_gguf(names, variant):
        return folder / chosen[0]
    if not _is_convertible(names):
        raise _nothing_to_run(str(folder), names, variant)
    from journeyman.models.local.convert import convert

    files = [folder / name for name in _inputs(names)]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    version = hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]
    label = f"{folder.name}-{version}"
    return _already_converted(label, variant) or convert(folder, label, variant, stop, str(folder))


def _from_repository(repository: str, variant: str, stop: Event) -> Path:
    if file := _already_converted(repository, variant):
        return file
    from journeyman.models.local import hub

    folder = hub.snapshot(repository)
    cached = _files_under(folder) if folder else []
    if folder and (chosen := _choose_gguf(cached, variant)):
        return folder / chosen[0]
    from journeyman.models.local.convert import convert, read_config

    # One weights file is whole. Of several, or of a hand-picked download, some may be missing.
    if not folder or not {"config.json", "model.safetensors", *_SETTINGS[:2]} <= set(cached):
        names = hub.listing(repository)
        if chosen := _choose_gguf(names, variant):
            return hub.download(repository, chosen, stop) / chosen[0]
        if not _is_convertible(names):
            raise _nothing_to_run(repository, names, variant)
        read_config(hub.download(repository, ["config.json"], stop), variant, repository)
        folder = hub.download(repository, _inputs(names), stop)
    return convert(folder, repository, variant, stop, repository)


def _files_under(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]


def converted(label: str, quantisation: str) -> Path:
    return home() / "models" / f"{label.replace('/', '--')}-{quantisation.upper()}.gguf"


def _already_converted(label: str, variant: str) -> Path | None:
    """The named quantisation, or else the one that a model of the file's size gets."""
    if variant:
        return file if (file := converted(label, variant)).exists() else None
    for quantisation, bits in ("Q8_0", 8.5), ("Q4_0", 4.5):
        if (file := converted(label, quantisation)).exists():
            is_small = file.stat().st_size * 8 / bits < SMALL_MODEL
            if is_small == (quantisation == "Q8_0"):
                return file
    return None


def _is_convertible(names: Sequence[str]) -> bool:
    return "config.json" in names and any(map(_is_weights, names))


def _is_weights(name: str) -> bool:
    return name.startswith("model") and name.endswith(".safetensors") and "/" not in name


def _inputs(names: Sequence[str]) -> list[str]:
    """What a conversion reads, with the weights last so that they mark a download as whole."""
    settings = [name for name in ("config.json", *_SETTINGS) if name in names]
    return settings + sorted(filter(_is_weights, names))


def _ggufs(names: Sequence[str]) -> list[str]:
    return sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)


def _choose_gguf(names: Sequence[str], variant: str) -> list[str]:
    """The file of the named or else the preferred quantisation, or all of its parts."""
    models = [parts for parts in map(_parts, _ggufs(names)) if set(parts) <= set(names)]
    sizes = [size for parts in models for size in _SIZE.findall(parts[0])]
    weights = [float(count) * (1e9 if unit in "Bb" else 1e6) for count, unit in sizes]
    is_small = max(weights, default=SMALL_MODEL) < SMALL_MODEL
    for wanted in [variant] if variant else ["Q8_0"] * is_small + list(_PREFERRED):
        pattern = re.compile(rf"(^|[-_./]){re.escape(wanted)}($|[-.])", re.IGNORECASE)
        if matches := [parts for parts in models if pattern.search(parts[0])]:
            return min(matches, key=lambda parts: len(parts[0]))
    return models[0] if models and not variant else []


def _parts(name: str) -> list[str]:
    if not (shard := _SHARD.fullmatch(name)):
        return [name]
    return [f"{shard[1]}-{n:05}-of-{shard[2]}.gguf" for n in range(1, int(shard[2]) + 1)]


def _nothing_to_run(where: str, names: Sequence[str], variant: str) -> UnknownModel:
    if files := _ggufs(names):
        return UnknownModel(f"{where} has no whole {variant} file. Choose from: {', '.join(files)}")
    return UnknownModel(
        f"{where} holds neither a GGUF file nor safetensors with a config.json. "
        "Name a GGUF version of the model."
    )
