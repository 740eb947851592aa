"""Turns safetensors of the Llama architecture into a GGUF file."""

import json
import math
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from typing import Any, TypeAlias

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from journeyman.errors import ModelError, UsageError
from journeyman.messages import Json
from journeyman.models.local.progress import bar_class, only_writer
from journeyman.models.local.sources import SMALL_MODEL, converted
from journeyman.models.local.vocabulary import add_vocabulary

Array: TypeAlias = NDArray[Any]

_QUANTISATIONS = ("Q4_0", "Q8_0", "F16")
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_BATCH = 1 << 18  # weights in memory as floats at one time


def read_config(folder: Path, quantisation: str, name: str) -> Json:
    """The model's settings, if it can be converted. This needs none of the weights."""
    if quantisation and quantisation.upper() not in _QUANTISATIONS:
        raise UsageError(
            f"{name} cannot be converted to {quantisation}. Use {', '.join(_QUANTISATIONS)}."
        )
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise _unconvertible(name, f"its config.json is damaged ({error})") from None
    if (architecture := config.get("model_type")) != "llama":
        raise _unconvertible(name, f"its architecture is {architecture}, not llama")
    return config


def convert(folder: Path, label: str, quantisation: str, stop: Event, name: str) -> Path:
    """Make the file for `label` unless it exists. It appears whole or not at all."""
    config = read_config(folder, quantisation, name)
    try:
        tensors = _tensors(folder)
        chosen = quantisation.upper() or ("Q8_0" if _weights(tensors) < SMALL_MODEL else "Q4_0")
        target = converted(label, chosen)
        target.parent.mkdir(parents=True, exist_ok=True)
        with only_writer(target, stop), ExitStack() as afterwards:
            if target.exists():
                return target
            partial = target.with_suffix(".partial")  # fixed, so that a killed run leaves no litter
            afterwards.callback(partial.unlink, missing_ok=True)
            with closing(gguf.GGUFWriter(partial, "llama")) as writer:
                writer.add_name(Path(name).name)
                _add_shape(writer, config)
                add_vocabulary(writer, folder, config["vocab_size"])
                _write(writer, tensors, config, chosen, stop)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            return partial.replace(target)
    except KeyError as error:
        raise _unconvertible(name, f"it lacks {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, FileNotFoundError) as error:
        raise _unconvertible(name, str(error)) from None


def _weights(tensors: dict[str, LocalTensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors.values())


def _unconvertible(name: str, reason: str) -> ModelError:
    return ModelError(f"Cannot convert {name}: {reason}. Name a GGUF version of the model.")


def _head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    heads, size = config["num_attention_heads"], _head_size(config)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(size)
    writer.add_rope_freq_base(_rope(config)["rope_theta"])


def _rope(config: Json) -> Json:
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 10_000), **given}


def _rope_divisors(config: Json) -> Array | None:
    """By how much each rotary frequency is slowed in a model with a stretched context."""
    rope, size = _rope(config), _head_size(config)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind == "default":
        return None
    if kind != "llama3":
        raise ValueError(f"its rope scaling is {kind}")
    frequencies = float(rope["rope_theta"]) ** (-np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] * frequencies / math.tau
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _tensors(folder: Path) -> dict[str, LocalTensor]:
    """The stored tensors, under llama.cpp's names."""
    stored: dict[str, LocalTensor] = {}
    for file in sorted(folder.glob("model*.safetensors")):
        stored |= SafetensorsLocal(file).tensors
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(stored))
    tensors = {}
    for name, tensor in stored.items():
        if name.endswith("inv_freq"):  # computed, though old checkpoints store it
            continue
        renamed, place = names.get_name(name, (".weight", ".bias")), tensor.data_range
        if renamed is None or tensor.dtype not in _STORED_AS:
            raise ValueError(f"its tensor {name} ({tensor.dtype}) is of an unknown kind")
        if place.offset + place.size > place.filename.stat().st_size:
            raise ValueError(f"{place.filename} is cut short")
        tensors[renamed] = tensor
    return tensors


def _write(
    writer: gguf.GGUFWriter, tensors: dict[str, LocalTensor], config: Json, chosen: str, stop: Event
) -> None:
    if (last := f"blk.{config['num_hidden_layers'] - 1}.ffn_down.weight") not in tensors:
        raise KeyError(last)
    if config.get("tie_word_embeddings") is False and "output.weight" not in tensors:
        raise KeyError("lm_head.weight")  # the engine would use the embeddings, and write nonsense
    weights = _weights(tensors)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{chosen}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    kinds = {name: _kind(name, tensor.shape, Kind[chosen]) for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name])
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kinds[name])
    if (divisors := _rope_divisors(config)) is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with bar_class(stop)(desc="Converting", total=weights, unit=" weights", unit_scale=True) as bar:
        for name, tensor in tensors.items():
            rows = _quantised(tensor, kinds[name], bar.update)
            if ".attn_q." in name or ".attn_k." in name:
                rows = _paired(rows.reshape(tensor.shape[0], -1), _head_size(config))
            writer.write_tensor_data(rows)
    if divisors is not None:
        writer.write_tensor_data(divisors)


def _kind(name: str, shape: tuple[int, ...], chosen: Kind) -> Kind:
    if len(shape) == 1:
        return Kind.F32
    if shape[-1] % gguf.GGML_QUANT_SIZES[chosen][0]:
        return Kind.F16
    picks_tokens = name in ("token_embd.weight", "output.weight")  # these suffer most from rounding
    return Kind.Q8_0 if picks_tokens and chosen == Kind.Q4_0 else chosen


def _quantised(tensor: LocalTensor, kind: Kind, advance: Callable[[int], None]) -> Array:
    width, count = tensor.shape[-1], math.prod(tensor.shape)
    step, batches = max(_BATCH // width, 1) * width, []
    with tensor.data_range.filename.open("rb") as file:
        file.seek(tensor.data_range.offset)
        for start in range(0, count, step):
            values = np.fromfile(file, _STORED_AS[tensor.dtype], min(step, count - start))
            if tensor.dtype == "BF16":  # numpy lacks it, but it is the top half of a float32
                values = (values.astype(np.uint32) << 16).view(np.float32)
            batches.append(gguf.quantize(values.astype(np.float32).reshape(-1, width), kind))
            advance(values.size)
    return np.concatenate(batches)


def _paired(rows: Array, head_size: int) -> Array:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    order = np.arange(len(rows)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return rows[order.ravel()]
