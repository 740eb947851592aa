"""What an endpoint's complaint means."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from journeyman.errors import (
    BadKey,
    ContextOverflow,
    ModelError,
    QuotaSpent,
    RateLimited,
    Refused,
    Unavailable,
    UnknownModel,
    UsageError,
)
from journeyman.model import ModelCall, Reply
from journeyman.secrets import scrub
from journeyman.toolkit import ToolSpec

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|billing_error"
    r"|spend_limit_(exceeded|reached)|usage_limit_exceeded|credit balance is too low"
    r'|"quotaid":\s*"[^"]*perday'
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|max context length"
    r"|reduce the length of the messages|prompt is too long|input token count"
    r"|number of tokens allowed|exceeds? the (available )?context"
)
_NO_MODEL = re.compile(r"model_not_found|model\b.{0,120}(not found|does not exist)|unknown model")
_BAD_KEY = re.compile(r"api_key_invalid|api key not valid|invalid_api_key|authentication_error")
_FILTERED = re.compile(r"content_filter|policy_violation|bio_policy|invalid_prompt")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
_STATUS_IN_WORDS = {
    429: re.compile(r"rate_limit"),
    400: re.compile(rf'invalid_request_error|"invalid_(base64_)?image|{_FILTERED.pattern}'),
}


class BadCall(ModelError):
    """The reply's tool calls cannot stand, by the endpoint's check or ours. Another try may do."""

    retryable = True


def is_forced(call: ModelCall) -> bool:
    return bool(call.tools) and call.settings.tool_choice not in (None, "auto", "none")


def allowed_tools(call: ModelCall) -> Sequence[ToolSpec]:
    """The tools that `tool_choice` leaves the model."""
    choice = call.settings.tool_choice
    if not is_forced(call) or choice == "required":
        return () if choice == "none" else call.tools
    if not (tools := [tool for tool in call.tools if tool.name == choice]):
        raise UsageError(f"tool_choice names {choice!r}, but there is no such tool.")
    return tools


def check_choice(call: ModelCall, reply: Reply, model: str) -> None:
    """Raise `BadCall` if the reply goes against `tool_choice`, which servers take and ignore."""
    choice = call.settings.tool_choice
    if choice in (None, "auto") or not call.tools or reply.stop != "end":
        return
    made = {one.name for one in reply.message.calls}
    if not {"none": not made, "required": bool(made)}.get(choice, made == {choice}):
        did = f"called {', '.join(sorted(made))[:200]}" if made else "made no call"
        raise BadCall(f"{model} {did}, although tool_choice is {choice!r}.", billed=True)


def half_a_reply(model: str, cause: str | None = None) -> Unavailable:
    cause = cause or "the stream ended early"
    return Unavailable(f"{model} sent half a reply ({cause}).", billed=True)


def failure(model: str, status: int | None, body: bytes) -> ModelError:
    """The error for an HTTP refusal or, with no `status`, for an error inside a 200 reply."""
    text = body[:20_000].decode(errors="replace")
    try:
        problem: Any = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        problem = re.sub(r"<[^<>]*>", " ", text)  # a gateway's page
    code = status
    for key in (0, "error", "message", "detail"):
        if isinstance(problem, dict):
            if status is None and isinstance(problem.get("code"), int):
                code = problem["code"]
            problem = problem.get(key) or problem
        elif isinstance(problem, list) and problem and key == 0:
            problem = problem[0]
    lower = text.lower()
    if code is None:  # an error inside a stream has no status of its own
        code = next((n for n, words in _STATUS_IN_WORDS.items() if words.search(lower)), None)
    kind, advice = _meaning(code, lower)
    said = " ".join(scrub(str(problem)).split())[:500]
    where = f"HTTP {status}" if status else "an error inside its reply"
    message = f"{model} answered {where}: {said} {advice}".strip()
    wait = float(delay[1]) if (delay := _RETRY_DELAY.search(text)) else None
    return kind(message, status=status, wait=wait, billed=status is None or kind is BadCall)


def _meaning(status: int | None, text: str) -> tuple[type[ModelError], str]:
    if "tool_use_failed" in text:  # first, since it quotes whatever the model wrote
        return BadCall, ""
    if status == 402 or _QUOTA.search(text):
        return QuotaSpent, "(The account's quota is spent; asking again will not help.)"
    if status != 429 and (status == 413 or _OVERFLOW.search(text)):
        return ContextOverflow, "(The request does not fit the model's context window.)"
    if status in (401, 403) or (status in (400, None) and _BAD_KEY.search(text)):
        return BadKey, "(Check the API key.)"
    if status in (400, 404, None) and _NO_MODEL.search(text):
        return UnknownModel, "(Check the model's name.)"
    if status == 404:
        return UnknownModel, "(Check the model's name, and that base_url is complete.)"
    if status == 400 and _FILTERED.search(text):
        return Refused, ""
    if status == 429:
        return RateLimited, ""
    if status is None or status in (408, 409) or status >= 500:
        return Unavailable, ""
    return ModelError, "(Redirects are not followed; fix base_url.)" if status < 400 else ""
