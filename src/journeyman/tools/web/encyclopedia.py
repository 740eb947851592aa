"""Wikipedia."""

import os
import re

from journeyman.errors import ToolError, UsageError
from journeyman.tools.toolbox import Toolbox, one_line
from journeyman.tools.web.service import USER_AGENT, Service, explanation

_LANGUAGE = re.compile(r"simple|[a-z]{2,3}(-[a-z]{1,9}){0,2}")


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
        url = base_url or f"https://{language}.wikipedia.org"
        self._service, self._contact = Service("Wikipedia", url, timeout), contact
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


wikipedia = Wikipedia().wikipedia
