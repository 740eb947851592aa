"""Runs a sentence encoder with ONNX Runtime."""

import atexit
import os
from functools import cache
from pathlib import Path
from threading import Event, Lock
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from journeyman.errors import ModelError, Unavailable, UnknownModel
from journeyman.models.local import hub
from journeyman.models.local.progress import say

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_WINDOW = 254  # tokens; such models were trained on no more
_loading, _running = Lock(), Lock()


class Encoder:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is on by default, and starts at import
        import onnxruntime  # type: ignore[import-untyped]

        # A thread that is in the library's code as Python shuts down aborts the process.
        atexit.unregister(_running.acquire)
        atexit.register(_running.acquire, timeout=10)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            with _running:
                cpu = ["CPUExecutionProvider"]
                self._session = onnxruntime.InferenceSession(weights, options, cpu)
                settings = Tokenizer.from_file(str(tokenizer))
                settings.padding = settings.truncation = None
                self._tokenizer = settings.compile()
        except Exception as error:  # neither library has a class for its errors
            raise ModelError(f"Cannot load the embedding model {weights}: {error}") from None
        self._inputs = [one.name for one in self._session.get_inputs()]

    def encode(self, text: str) -> Any:
        """One text at a time: in a batch, quantizing would make a vector depend on the others."""
        with _running:
            first, *body, last = self._tokenizer.encode(text).ids
            windows = np.array_split(np.array(body, np.int64), max(1, -(-len(body) // _WINDOW)))
            total = 0
            for window in windows:
                ids = np.array([[first, *window, last]], np.int64)
                given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
                inputs = {name: given.get(name, np.zeros_like(ids)) for name in self._inputs}
                total += self._session.run(None, inputs)[0][0].sum(axis=0)
            return total


def load(model: str) -> Encoder:
    with _loading:
        return _load(model)


@cache
def _load(model: str) -> Encoder:
    folder = Path(model) if os.path.isabs(model) else hub.snapshot(model)
    if folder and (folder / "tokenizer.json").exists():
        for name in _WEIGHTS:
            if (folder / name).exists():
                return Encoder(folder / name, folder / "tokenizer.json")
    try:
        listed = [] if os.path.isabs(model) else hub.listing(model)
        names = [name for name in _WEIGHTS if name in listed][:1]
        if not (names and "tokenizer.json" in listed):
            raise UnknownModel(f"{model} lacks tokenizer.json or onnx/model.onnx.")
        say(f"Downloading the embedding model {model}, once.")
        folder = hub.download(model, [*names, "tokenizer.json"], Event())
    except Unavailable as error:
        raise ModelError(
            f"{str(error).partition(' Check the network')[0]} Check the network or, to search by "
            "keywords alone, set JOURNEYMAN_EMBEDDER=none."
        ) from None
    return Encoder(folder / names[0], folder / "tokenizer.json")
