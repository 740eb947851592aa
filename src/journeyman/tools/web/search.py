"""Searching the web, through whichever service is configured, and Wikipedia."""

import html
import os
import re
from typing import Any, Literal, TypeAlias

from pydantic import SecretStr

from journeyman.errors import ToolError, UsageError
from journeyman.tools.toolbox import Toolbox, one_line
from journeyman.tools.web.service import USER_AGENT, Refusal, Service, explanation

Period: TypeAlias = Literal["day", "week", "month", "year"]
Hits: TypeAlias = list[tuple[Any, Any, Any]]  # title, URL, snippet
MAX_QUERY, MAX_RESULTS = 400, 20
_SERVICES = {
    "tavily": ("Tavily", "https://api.tavily.com", "TAVILY_API_KEY"),
    "brave": ("Brave Search", "https://api.search.brave.com", "BRAVE_API_KEY"),
    "serpapi": ("SerpApi", "https://serpapi.com", "SERPAPI_API_KEY"),
    "searxng": ("SearXNG", "", "SEARXNG_URL"),
}
_LANGUAGE = re.compile(r"simple|[a-z]{2,3}(-[a-z]{1,9}){0,2}")


class WebSearch(Toolbox):
    """The tool `web_search`, configured.

        Agent(model, tools=[WebSearch("searxng", base_url="http://localhost:8888")])

    Args:
        service: By default the first whose variable is set, of `TAVILY_API_KEY`, `BRAVE_API_KEY`,
            `SERPAPI_API_KEY` and `SEARXNG_URL`, or else Tavily's limited access without a key.
        results: How many a search gives, up to 20.
    """

    def __init__(
        self,
        service: Literal["tavily", "brave", "serpapi", "searxng"] | None = None,
        *,
        results: int = 5,
        api_key: str | SecretStr | None = None,
        base_url: str | None = None,
        timeout: float = 30,
    ) -> None:
        if service not in _SERVICES and (service or api_key or base_url):
            raise UsageError(f"Name the search service, which is one of {', '.join(_SERVICES)}.")
        if not 1 <= results <= MAX_RESULTS:
            raise UsageError(f"results must be from 1 to {MAX_RESULTS}.")
        self._kind, self._results = service, results
        self._services = {k: Service(*v, base_url, api_key, timeout) for k, v in _SERVICES.items()}
        self._offer(self.web_search, effect="read", untrusted=True, links=True)

    async def web_search(self, query: str, past: Period | None = None) -> str:
        """Search the web. Gives the title, URL and an excerpt of the best pages.

        Args:
            past: Only pages from this recent period.
        """
        if not 0 < len(query := query.strip()) <= MAX_QUERY:
            raise ToolError(f"Give a query of 1 to {MAX_QUERY} characters.")
        configured = (kind for kind, facts in _SERVICES.items() if os.environ.get(facts[2]))
        kind: str = self._kind or next(configured, "tavily")
        service = self._services[kind]
        ask = {"tavily": _tavily, "brave": _brave, "serpapi": _serpapi, "searxng": _searxng}[kind]
        with service.understood():
            hits = await ask(service, query, self._results, past)
            entries = [
                f"{n}. {one_line(title)}\n{one_line(link, 2000)}\n{one_line(text, 700)}".strip()
                for n, (title, link, text) in enumerate(hits[: self._results], 1)
            ]
        if not entries:
            return f"{service.name} found nothing. Try fewer or other words."
        return "\n\n".join([*entries, f"Source: {service.name}"])


async def _tavily(service: Service, query: str, count: int, past: Period | None) -> Hits:
    key = service.key()
    headers = {"Authorization": f"Bearer {key}"} if key else {"X-Tavily-Access-Mode": "keyless"}
    body = {"query": query, "max_results": count} | ({"time_range": past} if past else {})
    try:
        reply = await service.json("/search", headers=headers, json=body)
    except Refusal as refusal:
        if key or refusal.status >= 500:
            raise
        variables = ", ".join(facts[2] for facts in _SERVICES.values())
        raise ToolError(
            f"{refusal} Searching without a key is limited. The user can set one of {variables}."
        ) from None
    return [(hit.get("title"), hit["url"], hit.get("content")) for hit in reply["results"]]


async def _brave(service: Service, query: str, count: int, past: Period | None) -> Hits:
    def plain(text: str) -> str:
        return html.unescape(re.sub("</?strong>", "", text))

    fields = {"q": query, "count": str(count), "text_decorations": "false"}
    fields |= {"freshness": f"p{past[0]}"} if past else {}
    headers = {"X-Subscription-Token": service.key(needed=True), "Accept": "application/json"}
    reply = await service.json("/res/v1/web/search", fields, headers=headers)
    hits = (reply.get("web") or {}).get("results", [])
    return [(plain(hit["title"]), hit["url"], plain(hit.get("description") or "")) for hit in hits]


async def _serpapi(service: Service, query: str, count: int, past: Period | None) -> Hits:
    fields = {"engine": "google", "q": query, "api_key": service.key(needed=True)}
    reply = await service.json("/search.json", fields | ({"tbs": f"qdr:{past[0]}"} if past else {}))
    if reply["search_metadata"]["status"] != "Success":  # no hits is a success with an `error`
        raise ToolError(f"The search failed at SerpApi. {explanation(reply)}")
    hits = reply.get("organic_results", [])
    return [(hit.get("title"), hit["link"], hit.get("snippet")) for hit in hits if "link" in hit]


async def _searxng(service: Service, query: str, count: int, past: Period | None) -> Hits:
    fields = {"q": query, "format": "json"} | ({"time_range": past} if past else {})
    if not (url := service.base_url or os.environ.get(service.variable)):
        raise UsageError(f"Set {service.variable}, or pass base_url.")
    try:
        reply = await service.json("/search", fields, at=url)
    except Refusal as refusal:
        if refusal.status != 403:
            raise
        raise ToolError(f"{refusal} Its settings must list json under search.formats.") from None
    if not reply["results"] and (failed := reply.get("unresponsive_engines")):
        raise ToolError(f"The engines behind SearXNG failed: {one_line(failed)}. Try again later.")
    return [(hit.get("title"), hit["url"], hit.get("content")) for hit in reply["results"]]


class Wikipedia(Toolbox):
    """The tool `wikipedia`, configured.

        Agent(model, tools=[Wikipedia("de", contact="ops@example.com")])

    Args:
        contact: Your address, by default `WIKIPEDIA_CONTACT`. Wikimedia asks for one, and allows
            fewer requests without it.
    """

    def __init__(
        self,
        language: str = "en",
        *,
        contact: str | None = None,
        base_url: str | None = None,
        timeout: float = 15,
    ) -> None:
        if not _LANGUAGE.fullmatch(language):
            raise UsageError(f"language must be a code such as 'en' or 'de', not {language!r}.")
        url, self._contact = f"https://{language}.wikipedia.org", contact
        self._service = Service("Wikipedia", url, "", base_url, None, timeout)
        self._offer(self.wikipedia, effect="read", untrusted=True, links=True)

    async def wikipedia(self, query: str, whole: bool = False) -> str:
        """Search Wikipedia, and get the introductions of the best articles.

        Args:
            whole: Get all of the one article whose exact title is the query.
        """
        if not 0 < len(query := query.strip()) <= 300 or (whole and "|" in query):
            raise ToolError("Give a query, or one title, of 1 to 300 characters.")
        fields = {"action": "query", "format": "json", "formatversion": "2", "redirects": "1"}
        fields |= {"prop": "extracts|info", "inprop": "url", "explaintext": "1"}
        search = {"generator": "search", "gsrsearch": query, "gsrlimit": "3", "exintro": "1"}
        contact = one_line(self._contact or os.environ.get("WIKIPEDIA_CONTACT"))
        reply = await self._service.json(
            "/w/api.php",
            {**fields, "titles": query} if whole else fields | search,
            headers={"User-Agent": f"{USER_AGENT} ({contact})" if contact else USER_AGENT},
        )
        if "error" in reply:
            raise ToolError(f"Wikipedia refused the request. {explanation(reply)}")
        with self._service.understood():
            pages = sorted(reply.get("query", {}).get("pages", []), key=lambda p: p.get("index", 0))
            articles = [
                f"# {page['title']}\n{page['fullurl']}\n"
                + (page.get("extract", "") if whole else one_line(page.get("extract"), 2000))
                for page in pages
                if "missing" not in page and "invalid" not in page
            ]
        if whole and not articles:
            raise ToolError("Wikipedia has no article of that title. Search with whole=false.")
        return "\n\n".join(articles) or "Wikipedia has nothing on that. Try fewer or other words."


web_search, wikipedia = WebSearch().web_search, Wikipedia().wikipedia
