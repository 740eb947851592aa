"""Send an input to the one worker that suits it."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from journeyman.context import settled
from journeyman.errors import UsageError
from journeyman.guards import classifier
from journeyman.index import EmbedderChoice, Index, Item
from journeyman.model import Model
from journeyman.models import resolve
from journeyman.patterns.workers import Worker, as_text, once, work
from journeyman.tools.toolbox import folded

A = TypeVar("A")
B = TypeVar("B")
Chooser: TypeAlias = Callable[[str], Awaitable[str | None] | str | None]
Condition: TypeAlias = str | re.Pattern[str] | Callable[[A], object]


async def route(
    text: str,
    routes: Mapping[str, Worker[str, B]],
    *,
    by: Chooser | Sequence[Chooser],
    default: Worker[str, B],
) -> B:
    """Give the text to the route that `by` names. Of several choosers, the first sure one counts.

    await route(text, {"billing": clerk}, by=by_keywords(billing=["invoice"]), default=desk)
    """
    for choose in by if isinstance(by, Sequence) else [by]:
        name: Any = await work(choose, text)  # type: ignore[arg-type]
        if name is not None:
            if name not in routes:
                raise UsageError(f"{name!r} was chosen, but the routes are {', '.join(routes)}.")
            return await work(routes[name], text)
    return await work(default, text)


def by_keywords(
    routes: Mapping[str, Iterable[str]] | None = None,
    /,
    *,
    threshold: int = 1,
    **more: Iterable[str],
) -> Chooser:
    """Choose the route with the most of its words or phrases in the text. A tie chooses none.

    They match whole and in any case, and a `*` at the end stands for any ending.

        by_keywords(billing=["refund*", "credit card"], tech=["crash*", "log in"])
    """
    patterns = {
        name: list(map(_whole_words, words)) for name, words in _listed(routes, more).items()
    }

    def choose(text: str) -> str | None:
        text = folded(text)
        found = {name: sum(bool(p.search(text)) for p in own) for name, own in patterns.items()}
        best = [name for name, count in found.items() if count == max(*found.values(), threshold)]
        return best[0] if len(best) == 1 else None

    return choose


def _whole_words(phrase: str) -> re.Pattern[str]:
    phrase = folded(phrase)
    # Only letters of scripts that put spaces between words can go on a word.
    letter = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"
    first, *rest = map(re.escape, phrase.removesuffix("*").split())
    # It looks back from after the first word, since `re` is fast only if a literal comes first.
    start = f"(?<!{letter}{first})" if re.match(letter, phrase) else ""
    end = f"(?!{letter})" if re.match(letter, phrase[-1]) else ""
    return re.compile(r"\s+".join([first + start, *rest]) + end)


def by_similarity(
    routes: Mapping[str, Iterable[str]] | None = None,
    /,
    *,
    threshold: float = 0.4,
    embedder: EmbedderChoice = "auto",
    **more: Iterable[str],
) -> Chooser:
    """Choose the route with the example nearest in meaning, if their cosine reaches `threshold`.

    by_similarity(billing=["I was charged twice"], tech=["The app will not start"])
    """
    index, is_filled = Index(embedder=embedder), False
    if not index.embedder:
        raise UsageError(
            "Routing by similarity needs an embedder. Pass one, set JOURNEYMAN_EMBEDDER, or "
            "pip install 'journeyman[knowledge]'."
        )
    examples = [
        Item(f"{number} {name}", example, {"route": name})
        for name, own in _listed(routes, more).items()
        for number, example in enumerate(own)
    ]

    async def choose(text: str) -> str | None:
        async def nearest() -> str | None:
            nonlocal is_filled
            if not is_filled:
                await index.put(examples)
                is_filled = True
            hits = await index.search(text, len(examples))
            scored = [(hit.similarity or 0, hit.item.metadata["route"]) for hit in hits]
            similarity, name = max(scored, default=(0, None))
            return name if similarity >= threshold else None

        return await once("similarity", text, nearest)  # type: ignore[no-any-return]

    return choose


def by_model(
    routes: Mapping[str, str] | None = None,
    /,
    *,
    threshold: float = 0.7,
    model: str | Model | None = None,
    **more: str,
) -> Chooser:
    """Let a model choose by the routes' descriptions, if its own confidence reaches `threshold`.

    by_model(billing="Invoices, payments and refunds", tech="Faults in the app")
    """
    described = {name: " ".join(own) for name, own in _listed(routes, more).items()}
    rest = "none_of_these" if "other" in described else "other"
    described[rest] = "Anything else"
    classify = classifier(described, resolve(model), "router", confidence=True)

    async def choose(text: str) -> str | None:
        if text.strip() and (chosen := await classify(text)).confidence >= threshold:
            return None if chosen.category == rest else str(chosen.category)
        return None

    return choose


def _listed(*parts: Mapping[str, Iterable[str]] | None) -> dict[str, list[str]]:
    routes = {
        name: [text.strip() for text in ([own] if isinstance(own, str) else own)]
        for part in parts
        for name, own in (part or {}).items()
    }
    texts = [text for own in routes.values() for text in own or [""]]
    if not (routes and all(folded(text).strip("* ") for text in texts)):
        raise UsageError("Give at least one route, and for each some text that is not empty.")
    return routes


async def reflex(
    value: A, rules: Iterable[tuple[Condition[A], Worker[A, B] | B]], *, otherwise: Worker[A, B]
) -> B:
    """Act on the first rule whose condition holds, and ask `otherwise` only if none does.

    A condition is a function, or a regular expression to search for in any case. An action is the
    answer itself, or a worker that gives it.

        await reflex(text, [(r"^(hi|hello)\\W*$", "Hello!")], otherwise=agent)
    """
    for condition, action in rules:
        if isinstance(condition, str):
            try:
                condition = re.compile(condition, re.IGNORECASE)
            except re.error as error:
                raise UsageError(f"{condition!r} is not a regular expression: {error}.") from None
        if isinstance(condition, re.Pattern):
            holds = condition.search(as_text(value))
        else:
            holds = await settled(condition(value))
        if holds:
            return await work(action, value) if callable(action) else action
    return await work(otherwise, value)
