"""Turns data into pages in which text from models and tools stays text."""

from datetime import UTC, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import quote

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from markdown_it import MarkdownIt
from markupsafe import Markup

from journeyman.display import as_text, dollars, exact
from journeyman.threads import in_thread
from journeyman.timeline import task_of

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
MAX_SHOWN = 20_000


async def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    access = getattr(request.state, "access", None)
    values |= {"root": request.scope.get("root_path", ""), "access": access, "here": template}
    html = await in_thread(lambda: _templates().get_template(f"{template}.html").render(values))
    return HTMLResponse(html, status, HEADERS)


def redirect(request: Request, path: str) -> RedirectResponse:
    return RedirectResponse(f"{request.scope.get('root_path', '')}{path}", 303)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
    )
    templates.filters |= {
        "markdown": _markdown,
        "exact": partial(exact, indent=2),
        "text": _text,
        "path": lambda name: quote(name, safe=""),
        "dollars": dollars,
        "task": lambda run: task_of(run.events),
        "duration": lambda s: f"{s * 1000:.0f} ms" if s < 1 else f"{s:,.1f} s",
        "count": "{:,.0f}".format,
        "when": _when,
    }
    return templates


@cache
def _parser() -> MarkdownIt:
    """With no HTML, and no images, whose address could carry private data to a stranger.

    A reference would repeat its address at each use, and so make gigabytes of one answer.
    """
    return MarkdownIt("js-default").disable(["image", "reference"])


def _markdown(text: str) -> Markup:
    tokens = _parser().parse(_text(text, 10 * MAX_SHOWN))
    for token in tokens:
        token.attrs.pop("style", None)
    return Markup(_parser().renderer.render(tokens, _parser().options, {}))


def _text(value: Any, most: int = MAX_SHOWN) -> str:
    text = as_text(value, 2)
    return text if len(text) <= most else f"{text[:most]}\n[{len(text) - most:,} more characters]"


def _when(time: float | datetime) -> Markup:
    moment = time if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)
    return Markup('<time datetime="{}">{:%d %b %H:%M} UTC</time>').format(
        moment.isoformat(timespec="seconds"), moment
    )
