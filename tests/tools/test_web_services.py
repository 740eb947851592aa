from urllib.parse import parse_qsl, urlsplit

import pytest
from support import Response

from journeyman import Agent, tools
from journeyman.errors import ToolError, UsageError
from journeyman.testing import ScriptedModel, call
from journeyman.tools import ExchangeRates, Stocks, Weather, WebSearch, Wikipedia

KEY = "k3y-0123456789"
PARIS = {"name": "Paris", "latitude": 48.85, "longitude": 2.35, "country": "France"}
TEXAS = {**PARIS, "latitude": 33.66, "admin1": "Texas", "country": "United States"}
NOWHERE = {"generationtime_ms": 0.4}
NOW = {
    "current": {
        "time": "2027-01-04T09:15",
        "weather_code": 61,
        "temperature_2m": 10.0,
        "apparent_temperature": -0.04,
        "relative_humidity_2m": 81,
        "wind_speed_10m": 16.1,
    }
}
WEATHERAPI_NOW = {
    "location": {"name": "Oslo", "region": "Oslo", "country": "Norway"},
    "current": {"temp_c": -3, "humidity": 70, "wind_kph": 9, "condition": {"text": "Mist"}},
}


def sent(server, number=-1):
    return dict(parse_qsl(urlsplit(server.requests[number].path).query))


async def test_an_ambiguous_name_says_which_place_was_taken(server):
    server.reply({"results": [PARIS, TEXAS, {**PARIS, "name": "Parisot"}]}, NOW)
    assert await Weather(base_url=server.url).weather("Paris") == (
        "Paris, France\n"
        "Now (2027-01-04 09:15 local time): light rain, 10°C (feels like 0°C), humidity 81%, "
        "wind 16.1 km/h\n"
        "Other places of this name: Paris, Texas, United States.\n"
        "Source: Open-Meteo"
    )
    assert sent(server).items() >= {"latitude": "48.85", "timezone": "auto"}.items()


@pytest.mark.parametrize("place", ["-33.9, -70.6", "33.9°S 70.6°W", "(-33.9,-70.6)"])
async def test_coordinates_need_no_geocoder(server, place):
    server.reply(NOW)
    text = await Weather(base_url=server.url, units="imperial").weather(place)
    assert "50°F (feels like 31.9°F), humidity 81%, wind 10 mph" in text
    assert (sent(server)["latitude"], sent(server)["longitude"]) == ("-33.9", "-70.6")


async def test_a_forecast_has_a_line_a_day_and_invents_no_missing_value(server):
    daily = {
        "time": ["2027-01-04", "2027-01-05"],
        "weather_code": [73, None],
        "temperature_2m_min": [-5, None],
        "temperature_2m_max": [0, 5],
        "precipitation_sum": [12.7, None],
        "precipitation_probability_max": [0, None],
    }
    server.reply({"daily": daily})
    text = await Weather(base_url=server.url).forecast("1, 2", 2, "imperial")
    assert text.splitlines()[1:3] == [
        "Mon 2027-01-04: snow, 23°F to 32°F, precipitation 0.5 in, 0% chance of precipitation",
        "Tue 2027-01-05: unknown to 41°F",
    ]
    assert sent(server)["forecast_days"] == "2"


async def test_a_region_that_does_not_match_is_never_dropped(server):
    server.reply(NOWHERE, {"results": [PARIS, TEXAS]})
    with pytest.raises(ToolError, match=r"one of these\? Paris, France; Paris, Texas"):
        await Weather(base_url=server.url).weather("Paris, U.K.")
    assert sent(server, 0)["name"] == "Paris, GB"


@pytest.mark.parametrize(
    ("service", "reply"),
    [
        ("open-meteo", NOWHERE),
        ("weatherapi", Response({"error": {"code": 1006, "message": "No location."}}, 400)),
        ("wttr", Response("location not found", 500)),
        ("wttr", Response("Unknown location", 404)),
    ],
)
async def test_an_unknown_place_is_named_and_stays_text_in_the_url(server, service, reply):
    server.reply(reply)
    with pytest.raises(ToolError, match="knows no place"):
        await Weather(service, api_key=KEY, base_url=server.url).weather("../x?a=1&b=2#c")
    assert not {"a", "b"} & set(sent(server))
    assert "/x" not in urlsplit(server.requests[0].path).path


@pytest.mark.parametrize("arguments", [("",), (" , ",), ("..",), ("91, 0",), ("Oslo", 17)])
async def test_impossible_weather_questions_send_nothing(server, arguments):
    with pytest.raises(ToolError):
        await Weather(base_url=server.url).forecast(*arguments)
    assert not server.requests


async def test_weatherapi_says_when_the_plan_gives_fewer_days(server):
    day = {"mintemp_c": 1, "maxtemp_c": 4, "totalprecip_mm": 0, "condition": {"text": "Sunny"}}
    forecast = {"forecastday": [{"date": "2027-01-04", "day": day}]}
    server.reply({**WEATHERAPI_NOW, "forecast": forecast})
    assert await Weather(api_key=KEY, base_url=server.url).forecast("Oslo", 16) == (
        "Oslo, Norway\nMon 2027-01-04: sunny, 1°C to 4°C, precipitation 0 mm\n"
        "Later days are not available.\nSource: WeatherAPI.com"
    )
    assert sent(server) == {"key": KEY, "q": "Oslo", "days": "14"}


async def test_wttr_gives_numbers_as_strings(server):
    def named(value):
        return [{"value": value}]

    hours = [{"chanceofrain": chance, "weatherDesc": named("Rain")} for chance in ("9", "80")]
    now = {"temp_C": "7", "FeelsLikeC": "5", "humidity": "60", "windspeedKmph": "11"}
    server.default = {
        "current_condition": [{**now, "weatherDesc": named("Sunny")}],
        "nearest_area": [{"areaName": named("Lima"), "region": [], "country": named("Peru")}],
        "weather": [{"date": "2027-01-04", "mintempC": "2", "maxtempC": "8", "hourly": hours}],
    }
    wttr = Weather("wttr", base_url=server.url)
    assert "Lima, Peru\nNow: sunny, 7°C (feels like 5°C)" in await wttr.weather("Lima")
    assert "rain, 2°C to 8°C, 80% chance" in await wttr.forecast("Lima", 1)


async def test_ready_tools_read_the_environment_at_each_call(server, monkeypatch):
    for service in tools.weather.function.__self__._services.values():
        monkeypatch.setattr(service, "url", server.url)
    server.reply(NOW, WEATHERAPI_NOW)
    assert (await tools.weather("1, 2")).endswith("Open-Meteo")
    monkeypatch.setenv("WEATHERAPI_KEY", KEY)
    assert "mist, -3°C" in await tools.weather("1, 2")
    assert sent(server) == {"key": KEY, "q": "1.0,2.0"}


async def test_search_needs_no_key_and_takes_what_is_configured(server, monkeypatch):
    for service in tools.web_search.function.__self__._services.values():
        monkeypatch.setattr(service, "url", server.url)
    server.default = {"results": []}
    assert (await tools.web_search("x")).startswith("Tavily found nothing")
    assert server.requests[0].headers["X-Tavily-Access-Mode"] == "keyless"
    monkeypatch.setenv("SEARXNG_URL", server.url)
    assert (await tools.web_search("x")).startswith("SearXNG found nothing")
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    assert (await tools.web_search("x")).startswith("Brave Search found nothing")
    assert server.requests[2].headers["X-Subscription-Token"] == KEY


async def test_a_key_from_the_environment_never_goes_to_a_base_url(server, monkeypatch):
    for name in ("TAVILY_API_KEY", "WEATHERAPI_KEY", "OPEN_METEO_API_KEY", "ALPHAVANTAGE_API_KEY"):
        monkeypatch.setenv(name, KEY)
    server.reply({"results": []}, NOW)
    await WebSearch("tavily", base_url=server.url).web_search("x")
    await Weather(base_url=server.url).weather("1, 2")
    with pytest.raises(UsageError, match="ALPHAVANTAGE_API_KEY"):
        await Stocks(base_url=server.url).stock_quote("IBM")
    assert [KEY in f"{one.path}{one.headers}" for one in server.requests] == [False, False]


HIT = {"title": "R&D", "url": "https://a.example/1", "content": "Two\nlines"}
SUCCESS = {"search_metadata": {"status": "Success"}}
BRAVE = {"title": "R&amp;D", "url": HIT["url"], "description": "<strong>Two</strong> lines"}
SERP = {"title": "R&D", "link": HIT["url"], "snippet": "Two lines"}


@pytest.mark.parametrize(
    ("service", "reply", "path", "period"),
    [
        ("tavily", {"results": [HIT] * 3}, "/search", ("time_range", "week")),
        ("searxng", {"results": [HIT] * 3}, "/search", ("time_range", "week")),
        ("brave", {"web": {"results": [BRAVE] * 3}}, "/res/v1/web/search", ("freshness", "pw")),
        ("serpapi", {**SUCCESS, "organic_results": [SERP] * 3}, "/search.json", ("tbs", "qdr:w")),
    ],
)
async def test_every_search_service_gives_the_same_form(server, service, reply, path, period):
    server.reply(reply)
    search = WebSearch(service, results=1, api_key=KEY, base_url=server.url)
    text = await search.web_search("c++ & 100% é#", "week")
    assert text.startswith("1. R&D\nhttps://a.example/1\nTwo lines\n\nSource: ")
    fields = sent(server) or server.requests[0].json
    assert urlsplit(server.requests[0].path).path == path
    assert {period} <= fields.items()
    assert "c++ & 100% é#" in fields.values()


async def test_serpapi_reports_no_hits_as_an_error_that_is_none(server):
    server.reply({**SUCCESS, "error": "Google hasn't returned any results for this query."})
    search = WebSearch("serpapi", api_key=KEY, base_url=server.url)
    assert "found nothing" in await search.web_search("x")


@pytest.mark.parametrize(
    ("service", "reply", "message"),
    [
        ("searxng", Response("<html>", 403), "search.formats"),
        ("searxng", {"results": [], "unresponsive_engines": [["bing", "timeout"]]}, "bing"),
        ("serpapi", {"search_metadata": {"status": "Error"}, "error": "No luck"}, "No luck"),
        ("serpapi", Response({"error": f"Invalid key {KEY}"}, 401), r"Invalid key \[secret\]"),
        ("brave", Response({"error": {"detail": "The token is invalid."}}, 422), "token is inv"),
        ("tavily", Response({"detail": {"error": "Over the plan."}}, 432), "Over the plan"),
        ("tavily", Response("<html>", 429, {"Retry-After": "60"}), r"\(429\). Try again in 60 s.$"),
        ("tavily", Response("", 502), "has a fault"),
        ("tavily", Response("", 307, {"Location": "/elsewhere"}), "307"),
        ("tavily", "<html>Log in to the Wi-Fi", "not with its usual JSON"),
        ("tavily", {"results": [{}]}, "not as documented"),
        ("serpapi", Response(chunks=[b"{"], reset=True), "broke"),
        ("tavily", Response(chunks=[b" " * (1 << 20)] * 11), "limit of 10 MB"),
    ],
)
async def test_a_failed_search_is_short_true_and_keeps_the_key(server, service, reply, message):
    server.reply(reply)
    with pytest.raises(ToolError, match=message) as caught:
        await WebSearch(service, api_key=KEY, base_url=server.url).web_search("x")
    assert KEY not in str(caught.value)
    assert len(server.requests) == 1


async def test_a_short_wait_is_sat_out_once(server):
    busy = Response({"error": True, "reason": "Minutely limit."}, 429, {"Retry-After": "0"})
    server.reply(busy, NOW, busy, busy)
    weather = Weather(base_url=server.url).weather
    assert "10°C" in await weather("1, 2")
    with pytest.raises(ToolError, match=r"too many requests.*Minutely limit"):
        await weather("1, 2")


async def test_the_run_goes_on_after_a_stall_and_search_results_taint_it(server):
    server.reply(Response(chunks=[30]), {"results": [HIT]})
    model = ScriptedModel(call("weather", place="Oslo"), call("web_search", query="x"), "Done.")
    sets = [Weather(base_url=server.url, timeout=0.5), WebSearch("tavily", base_url=server.url)]
    run = await Agent(model, tools=sets).run("Go")
    stalled, found = run.messages[2], run.messages[4]
    assert (stalled.text, stalled.untrusted) == (
        "Error: Open-Meteo gave no whole answer in 0.5 s.",
        False,
    )
    assert found.untrusted
    assert run.output == "Done."


async def test_wikipedia_keeps_the_order_of_its_ranking(server):
    pages = [
        {"index": n, "title": f"T{n}", "fullurl": f"https://w.example/{n}", "extract": "A\nB"}
        for n in (2, 1)
    ]
    server.reply({"query": {"pages": pages}}, {"query": {"pages": pages[1:]}})
    wikipedia = Wikipedia(base_url=server.url, contact="me@example.com").wikipedia
    assert (await wikipedia("t")).startswith("# T1\nhttps://w.example/1\nA B\n\n# T2")
    assert "(me@example.com)" in server.requests[0].headers["User-Agent"]
    assert await wikipedia("T1", whole=True) == "# T1\nhttps://w.example/1\nA\nB"
    assert sent(server)["titles"] == "T1"


async def test_wikipedia_tells_nothing_from_failure(server):
    missing = {"query": {"pages": [{"title": "X", "missing": True}]}}
    server.reply({"batchcomplete": True}, missing, {"error": {"code": "x", "info": "Too busy."}})
    wikipedia = Wikipedia(base_url=server.url).wikipedia
    assert "has nothing" in await wikipedia("x")
    with pytest.raises(ToolError, match="no article"):
        await wikipedia("x", whole=True)
    with pytest.raises(ToolError, match="Too busy"):
        await wikipedia("x")


@pytest.mark.parametrize(
    ("amount", "rate", "start"),
    [(2500.0, 0.9134, "2,500 USD = 2,283.50 EUR"), (1, 0.000039, "1 USD = 0.000039000 EUR")],
)
async def test_money_is_converted_at_a_dated_rate(server, amount, rate, start):
    server.reply({"date": "2026-12-31", "base": "USD", "quote": "EUR", "rate": rate})
    text = await ExchangeRates(base_url=server.url).exchange_rate("usd", "EUR", amount)
    assert text.startswith(start)
    assert "on 2026-12-31" in text
    assert server.requests[0].path == "/v2/rate/USD/EUR"


async def test_an_unknown_currency_is_an_error(server):
    server.reply(Response({"message": "not found"}, 404))
    convert = ExchangeRates(base_url=server.url).exchange_rate
    with pytest.raises(ToolError, match="no rate for USD/XXX"):
        await convert("USD", "XXX")
    with pytest.raises(ToolError, match="three-letter"):
        await convert("../", "EUR")


async def test_a_stock_quote_is_dated_and_a_notice_is_no_price(server):
    quote = {"05. price": "51.7600", "07. latest trading day": "2026-12-31"}
    quote |= {"09. change": "0.3250", "10. change percent": "0.6319%"}
    server.reply({"Global Quote": quote}, {"Global Quote": {}}, {"Information": f"{KEY} is spent"})
    stock_quote = Stocks(api_key=KEY, base_url=server.url).stock_quote
    assert (await stock_quote("ibm")).startswith("IBM: 51.76 on 2026-12-31, +0.325 (0.6319%)")
    with pytest.raises(ToolError, match="no symbol NOPE"):
        await stock_quote("NOPE")
    with pytest.raises(ToolError, match=r"\[secret\] is spent"):
        await stock_quote("IBM")
