"""Carries a `tokenizer.json` over into a GGUF file."""

import json
import re
from pathlib import Path

from gguf import GGUFWriter, SpecialVocab, TokenType

from journeyman.messages import Json

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


def add_vocabulary(writer: GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    model = tokenizer["model"]
    if model["type"] != "BPE":
        raise ValueError(f"its tokenizer is {model['type']}, not BPE")
    is_sentencepiece = bool(model.get("byte_fallback"))
    tokens = [f"[unused {id}]" for id in range(size)]
    kinds = [TokenType.UNUSED] * size
    for text, id in model["vocab"].items():
        is_byte = is_sentencepiece and _BYTE.fullmatch(text)
        tokens[id], kinds[id] = text, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        if (id := added["id"]) < size:
            tokens[id] = added["content"]
            kinds[id] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    writer.add_tokenizer_model("llama" if is_sentencepiece else "gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if is_sentencepiece:
        writer.add_token_scores(_scores(tokens, model["merges"]))
    else:
        writer.add_tokenizer_pre(_splitting_rule(tokenizer["pre_tokenizer"]))
    special = SpecialVocab(folder, load_merges=not is_sentencepiece, n_vocab=size)
    special.add_special_token.setdefault("bos", is_sentencepiece)
    special.add_to_gguf(writer, quiet=True)


def _scores(tokens: list[str], merges: list[str | list[str]]) -> list[float]:
    """llama.cpp joins the pair with the best score, where BPE joins the one listed first."""
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair.split(" ") if isinstance(pair, str) else pair), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _splitting_rule(splitter: Json) -> str:
    """llama.cpp's name for the way in which text is cut up before merging."""
    steps = splitter.get("pretokenizers", [splitter])
    match [step["type"] for step in steps]:
        case ["ByteLevel"]:
            return "gpt-2"
        case ["Digits", "ByteLevel"]:
            return "smollm"
        case ["Split", "ByteLevel"] if r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" in _regex(steps):
            return "llama-bpe"
    raise ValueError("its tokenizer splits text in an unknown way")


def _regex(steps: list[Json]) -> str:
    return str(steps[0]["pattern"].get("Regex"))
