"""The examples, and local stand-ins for the services that they use."""

import importlib.util
import sys
from urllib.parse import parse_qsl, urlsplit

from support import ROOT, Response

from journeyman import tool
from journeyman.tools import Weather, Web, WebSearch

DAILY = {
    "time": ["2031-03-04", "2031-03-05", "2031-03-06"],
    "weather_code": [0, 63, 2],
    "temperature_2m_min": [9, 8, 10],
    "temperature_2m_max": [19, 12, 17],
    "precipitation_sum": [0, 14, 0],
    "precipitation_probability_max": [5, 90, 10],
}
CURRENT = {
    "time": "2031-03-04T09:15",
    "weather_code": 0,
    "temperature_2m": 14,
    "apparent_temperature": 13,
    "relative_humidity_2m": 60,
    "wind_speed_10m": 11,
}
# Made up, so that no model can answer from memory.
PAGES = {
    "/orla": ("The River Orla", "The River Orla is 412 km long, and rises in the Tarn Hills."),
    "/vesk": ("The River Vesk", "The River Vesk is 275 km long, and ends in Lake Mirren."),
}


def example(name):
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def weather(server, **changes):
    """Open-Meteo, with the same weather everywhere."""

    def reply(request):
        query = dict(parse_qsl(urlsplit(request.path).query))
        if "name" in query:
            return {"results": [{"name": query["name"], "latitude": 38.7, "longitude": -9.1}]}
        return {"current": CURRENT, "daily": DAILY | changes}

    server.default = reply
    return Weather("open-meteo", base_url=server.url)


def web(server):
    """SearXNG, and the pages that it finds."""

    def reply(request):
        if page := PAGES.get(request.path):
            html = "<h1>{}</h1><p>{}</p>".format(*page)
            return Response(html, headers={"Content-Type": "text/html"})
        found = [(path, *page) for path, page in PAGES.items() if path[1:] in request.path.lower()]
        return {"results": [{"url": server.url + p, "title": t, "content": c} for p, t, c in found]}

    server.default = reply
    pages = Web(private_networks=["127.0.0.1"])

    async def fetch_url(url: str) -> str:
        """Read a web page or a PDF, as Markdown."""
        if not url.startswith(f"{server.url}/"):  # a real model may make up an address
            raise LookupError("There is no such page.")
        return await pages.fetch_url(url)

    fetch = tool(fetch_url, effect="read", untrusted=True, sends="url")
    return WebSearch("searxng", base_url=server.url).web_search, fetch
