"""Python that a user names in an agent file, a case file or an option."""

import functools
import hashlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from journeyman.errors import UsageError
from journeyman.userfiles import suggest


def imported(reference: str, folder: Path) -> Any:
    """What FILE.py:NAME or MODULE:NAME names. The folder never hides an installed package."""
    module, _, name = reference.rpartition(":")
    if not (module and name):
        raise UsageError(f"{reference!r} should be FILE.py:NAME or MODULE:NAME.")
    file = (folder / os.path.expanduser(f"{module.removesuffix('.py')}.py")).resolve()
    if module.endswith(".py") and not file.is_file():
        raise UsageError(f"There is no file {file}.")
    package = module.partition(".")[0]
    usual = not module.endswith(".py") and package.isidentifier() and _location(package)
    if usual and file.is_file() and usual != file:
        raise UsageError(f"{module} may be {usual} or {file}. Name the file: {module}.py:{name}.")
    beside = str(file.parent if file.is_file() else folder.resolve())
    if not usual and beside not in sys.path:  # libraries would find their optional imports there
        sys.path.append(beside)
    try:
        found = _run_once(file) if file.is_file() else importlib.import_module(module)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot load {module}: {type(error).__name__}: {error}") from error
    if not hasattr(found, name):
        own = [one for one in vars(found) if not one.startswith("_")]
        raise UsageError(f"{module} has no attribute {name!r}. {suggest(name, own)}")
    return getattr(found, name)


def _location(module: str) -> Path | None:
    spec = importlib.util.find_spec(module)
    return Path(spec.origin or module).resolve() if spec else None


@functools.cache
def _run_once(file: Path) -> Any:
    if file.stem.isidentifier() and _location(file.stem) == file:
        return importlib.import_module(file.stem)  # the one that the user's own imports get
    spec = importlib.util.spec_from_file_location(f"{file.stem}_{digest(file)}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
