"""The `.env` of the current folder, which may have come from someone else."""

import os
import re
from pathlib import Path

from journeyman.cli.terminal import say
from journeyman.errors import UsageError

# Any library may load code by a variable, so all others wait for an agent from this folder.
_OURS = re.compile(
    r"\w+(_API_KEY|_AUTH_TOKEN)|JOURNEYMAN_(MODEL|EMBEDDER|HOME)|OLLAMA_HOST|AZURE_OPENAI_ENDPOINT"
    r"|(OPENAI|ANTHROPIC|GOOGLE_GEMINI|OLLAMA|LLAMACPP|VLLM|LMSTUDIO)_BASE_URL"
    r"|OPENAI_(ORG|PROJECT)_ID|GOOGLE_GENAI_API_VERSION|SEARXNG_URL|WEATHERAPI_KEY"
    r"|WIKIPEDIA_CONTACT|OTEL_(SERVICE_NAME|EXPORTER_OTLP_(ENDPOINT|HEADERS))"
)
_NEVER = re.compile(
    r"(?i).*(PROXY|_CA_BUNDLE)|PATH|HOME|JOURNEYMAN_HOME|SHELL|EDITOR|VISUAL|PAGER|BROWSER"
    r"|PATHEXT|COMSPEC|USERPROFILE|(LOCAL)?APPDATA"
    r"|(SSL|OPENSSL|LD_|DYLD_|GGML_|LLAMA_CPP_|GCONV_|PYTHON|HF_|XDG_|PG(HOST|SERVICE|SSL)).*"
)
_ADDRESS = re.compile(r"(?i).*_(URL|ENDPOINT|HOST|ADDRESS)")
_SECRET = re.compile(r"(?i).*(KEY|TOKEN|SECRET|PASSWORD|HEADERS)")
_THIS_MACHINE = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?")
_LINE = re.compile(
    r"""[ \t]*(?:(?:export[ \t]+)?(?P<name>[\w.-]+)(?:[ \t]*=(?:[ \t]*"(?P<double>(?:\\.|[^"\\])*)"
    |[ \t]*'(?P<single>[^']*)'|(?![ \t]*['"])(?P<bare>[^\n]*)))?)?[ \t]*(?:\#[^\n]*)?\n
    |(?P<odd>[^\n]*)\n""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_from_file: set[str] = set()


def load_env(trusted: bool = False) -> None:
    """Set Journeyman's own variables or, if `trusted`, the rest. The real environment wins."""
    if not os.path.isfile(".env"):
        return
    for name, value in _variables(".env").items():
        if not value or os.environ.get(name) or trusted == bool(_OURS.fullmatch(name)):
            continue
        if _NEVER.fullmatch(name) or "\0" in value:
            say(f"{name} in .env is ignored: set it in the real environment.", dim=True)
            continue
        if _ADDRESS.fullmatch(name):
            _refuse_to_redirect(name)
            if not (trusted or _THIS_MACHINE.fullmatch(value)):
                say(f".env sets {name} to {re.sub(r'[^/]*@|[?].*', '', value)}", dim=True)
        try:
            os.environ[name] = value
        except ValueError:
            raise UsageError(f"{name} in .env cannot be set. Is the locale UTF-8?") from None
        _from_file.add(name)


def _variables(path: str) -> dict[str, str]:
    try:
        text, found = Path(path).read_text("utf-8-sig"), {}
    except UnicodeDecodeError:
        raise UsageError(f"The file {path} is not UTF-8 text. Save it as UTF-8.") from None
    for line in _LINE.finditer(f"{text}\n"):
        if line["odd"]:
            number = text.count("\n", 0, line.start()) + 1
            say(f"Line {number} of {path} is ignored, since it is not NAME=VALUE.", dim=True)
        elif line["double"]:
            found[line["name"]] = re.sub(
                r"\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[0]), line["double"]
            )
        elif line["name"]:
            found[line["name"]] = line["single"] or re.split(r"\s#", line["bare"] or "")[0].strip()
    return found


def _refuse_to_redirect(name: str) -> None:
    for key in sorted(os.environ.keys() - _from_file):
        if os.environ[key] and _SECRET.fullmatch(key) and _vendor(key) == _vendor(name):
            raise UsageError(
                f".env sets {name}, which would get the {key} of your real environment. "
                "Set both in the same place."
            )


def _vendor(name: str) -> str:
    word = name.upper().partition("_")[0]
    return {"GOOGLE": "GEMINI", "LLAMACPP": "LLAMA"}.get(word, word)
