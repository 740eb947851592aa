"""What model calls cost, and how much a model can read, from the public list."""

from functools import lru_cache
from typing import Any

from journeyman.messages import Usage
from journeyman.model import Price

_LISTED_AS = {"gemini": "google", "azure-chat": "azure"}


def cost(model_id: str, usage: Usage, price: Price | None = None) -> float | None:
    """Dollars, or `None` if the model's price is not known."""
    cached = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - cached)
    if price is None:
        listed = _listed(model_id, usage.input_tokens, usage.output_tokens, cached, written)
        return listed and float(listed.total_price)
    return (
        (usage.input_tokens - cached - written) * price.input
        + cached * (price.input if price.cached is None else price.cached)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1e6


@lru_cache(maxsize=256)
def window(model_id: str) -> int | None:
    """The model's context size in tokens, or `None` if the public list lacks it."""
    listed = _listed(model_id, 0, 0, 0, 0)
    return listed and listed.model.context_window  # type: ignore[no-any-return]


def _listed(model_id: str, read: int, wrote: int, cached: int, cache_written: int) -> Any:
    import genai_prices  # slow to import

    provider, _, name = model_id.partition(":")
    usage = genai_prices.Usage(
        input_tokens=read,
        output_tokens=wrote,
        cache_read_tokens=cached,
        cache_write_tokens=cache_written,
    )
    # A compatible endpoint may serve anyone's model, so there the name alone decides.
    listed_as = None if provider == "openai-chat" else _LISTED_AS.get(provider, provider)
    try:
        return genai_prices.calc_price(usage, name, provider_id=listed_as)
    except LookupError:
        return None
