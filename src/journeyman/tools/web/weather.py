"""The weather now and in the days ahead, from one of three services."""

import re
from datetime import date
from typing import Any, Literal, TypeAlias
from urllib.parse import quote

from pydantic import SecretStr

from journeyman.errors import ToolError, UsageError
from journeyman.tools.toolbox import Toolbox, one_line
from journeyman.tools.web.service import Refusal, Service

Units: TypeAlias = Literal["metric", "imperial"]
Number: TypeAlias = float | str | None
# The place and its namesakes, then a row for now or for each day: the time, the sky, and in metric
# units the values that _NOW or _DAILY names.
Report: TypeAlias = tuple[list[str], list[tuple[Any, ...]]]
_SERVICES = {
    "open-meteo": ("Open-Meteo", "https://api.open-meteo.com", "OPEN_METEO_API_KEY"),
    "weatherapi": ("WeatherAPI.com", "https://api.weatherapi.com", "WEATHERAPI_KEY"),
    "wttr": ("wttr.in", "https://wttr.in", ""),
}
_GEOCODER = "https://geocoding-api.open-meteo.com"
_DEGREES = r"([-+]?\d+(?:\.\d+)?)°?\s*"
_COORDINATES = re.compile(rf"\(?{_DEGREES}([NS]?)\s*[,; ]\s*{_DEGREES}([EW]?)\)?", re.I)
_COUNTRIES = {"uk": "GB", "usa": "US", "uae": "AE"}  # in common use, but not ISO codes
_NOW = "temperature_2m apparent_temperature relative_humidity_2m wind_speed_10m"
_DAILY = "temperature_2m_min temperature_2m_max precipitation_sum precipitation_probability_max"
_WMO = {
    0: "clear",
    1: "mainly clear",
    2: "partly cloudy",
    3: "overcast",
    45: "fog",
    48: "rime fog",
    51: "light drizzle",
    53: "drizzle",
    55: "dense drizzle",
    56: "light freezing drizzle",
    57: "freezing drizzle",
    61: "light rain",
    63: "rain",
    65: "heavy rain",
    66: "light freezing rain",
    67: "heavy freezing rain",
    71: "light snow",
    73: "snow",
    75: "heavy snow",
    77: "snow grains",
    80: "light showers",
    81: "showers",
    82: "violent showers",
    85: "light snow showers",
    86: "heavy snow showers",
    95: "thunderstorm",
    96: "thunderstorm with hail",
    99: "thunderstorm with heavy hail",
}


class Weather(Toolbox):
    """The tools `weather` and `forecast`, configured.

        Agent(model, tools=[Weather(units="imperial")])

    Args:
        service: By default Open-Meteo, or WeatherAPI.com if there is a key.
        units: Those of a call that names none.
        api_key: By default `WEATHERAPI_KEY`. With "open-meteo", the key of a paid plan.
        base_url: In place of the service's address, and of Open-Meteo's geocoder's.
    """

    def __init__(
        self,
        service: Literal["open-meteo", "weatherapi", "wttr"] | None = None,
        *,
        units: Units = "metric",
        api_key: str | SecretStr | None = None,
        base_url: str | None = None,
        timeout: float = 15,
    ) -> None:
        if service not in (None, *_SERVICES):
            raise UsageError(f"The weather services are {', '.join(_SERVICES)}, not {service!r}.")
        if units not in ("metric", "imperial"):
            raise UsageError(f"units must be 'metric' or 'imperial', not {units!r}.")
        self._kind, self._units = service, units
        self._services = {k: Service(*v, base_url, api_key, timeout) for k, v in _SERVICES.items()}
        self._offer(self.weather, self.forecast, effect="read")

    async def weather(self, place: str, units: Units | None = None) -> str:
        """Get the weather right now.

        Args:
            place: Such as "Paris", "Paris, Texas" or "48.85, 2.35".
        """
        return await self._tell(place, 0, units)

    async def forecast(self, place: str, days: int = 7, units: Units | None = None) -> str:
        """Get the weather forecast, day by day.

        Args:
            place: Such as "Paris", "Paris, Texas" or "48.85, 2.35".
            days: From 1 to 16. Today is the first, so tomorrow needs 2.
        """
        if not 1 <= days <= 16:
            raise ToolError("days must be from 1 to 16.")
        return await self._tell(place, days, units)

    async def _tell(self, place: str, days: int, units: Units | None) -> str:
        if not (place := one_line(place)).strip(",. /"):
            raise ToolError("Give a place, such as Paris. Ask the user if you do not know it.")
        kind = self._kind or ("weatherapi" if self._services["weatherapi"].key() else "open-meteo")
        service, imperial = self._services[kind], (units or self._units) == "imperial"
        ask = {"open-meteo": _open_meteo, "weatherapi": _weatherapi, "wttr": _wttr}[kind]
        with service.understood():
            if not (report := await ask(service, place, days)):
                raise ToolError(
                    f"{service.name} knows no place {place!r}. Check the spelling, or give a "
                    'nearby city, as in "Paris, France", or coordinates.'
                )
            (place, *namesakes), rows = report
            lines = [(_day if days else _moment)(imperial, *row) for row in rows[: days or 1]]
        if len(lines) < days:
            lines.append("Later days are not available.")
        if namesakes:
            lines.append(f"Other places of this name: {'; '.join(namesakes[:3])}.")
        return "\n".join([place, *lines, f"Source: {service.name}"])


async def _open_meteo(service: Service, place: str, days: int) -> Report | None:
    async def ask(url: str, path: str, **query: Any) -> Any:
        if key := service.key():
            url, query = url.replace("//", "//customer-"), {**query, "apikey": key}
        return await service.json(path, query, at=url)

    async def search(name: str, count: int) -> Any:
        return (await ask(_GEOCODER, "/v1/search", name=name, count=count)).get("results", [])

    places = [place]
    if not (point := _coordinates(place)):
        name, *regions = [part.strip() for part in place.split(",") if part.strip()]
        regions = [_COUNTRIES.get(one.lower().replace(".", ""), one) for one in regions[:1]]
        found = await search(", ".join([name, *regions]), 10)
        # The service wants a region spelled as it does. Guessing could pick the wrong Springfield.
        if not found and regions and (near := await search(name, 5)):
            labels = (_label(one["name"], one.get("admin1") or one.get("country")) for one in near)
            raise ToolError(f"There is no {place!r}. Is it one of these? {'; '.join(labels)}")
        if not found:
            return None
        point = found[0]["latitude"], found[0]["longitude"]
        alike = (one for one in found if one["name"] == found[0]["name"])
        places = [_label(one["name"], one.get("admin1"), one.get("country")) for one in alike]
    names = ["weather_code", *(_DAILY if days else _NOW).split()]
    query = {"latitude": point[0], "longitude": point[1], "timezone": "auto"}
    query |= {"daily" if days else "current": ",".join(names), "forecast_days": days or 1}
    reply = await ask(service.url, "/v1/forecast", **query)
    columns = [reply["daily"][n] if days else [reply["current"][n]] for n in ["time", *names]]
    rows = [(time, _WMO.get(sky), *rest) for time, sky, *rest in zip(*columns, strict=True)]
    return list(dict.fromkeys(places)), rows


async def _weatherapi(service: Service, place: str, days: int) -> Report | None:
    query = {"key": service.key(needed=True), "q": _as_query(place)}
    query |= {"days": str(min(days, 14))} if days else {}
    try:
        reply = await service.json(f"/v1/{'forecast' if days else 'current'}.json", query)
    except Refusal as refusal:
        if isinstance(refusal.body, dict) and refusal.body.get("error", {}).get("code") == 1006:
            return None
        raise
    where = reply["location"]
    if days:
        names = "mintemp_c maxtemp_c totalprecip_mm daily_chance_of_rain"
        times = [(one["date"], one["day"]) for one in reply["forecast"]["forecastday"]]
    else:
        names = "temp_c feelslike_c humidity wind_kph"
        times = [(where.get("localtime"), reply["current"])]
    rows = [(t, one["condition"]["text"], *map(one.get, names.split())) for t, one in times]
    return [_label(where["name"], where.get("region"), where.get("country"))], rows


async def _wttr(service: Service, place: str, days: int) -> Report | None:
    def text(record: dict[str, Any], name: str) -> Any:
        return (record.get(name) or [{}])[0].get("value")

    try:
        reply = await service.json(f"/{quote(_as_query(place), safe=',')}", {"format": "j1"})
    except Refusal as refusal:
        if refusal.status == 404 or re.search("(?i)unknown location|not found", str(refusal.body)):
            return None
        raise
    now = reply["current_condition"][0]
    values = map(now.get, ("temp_C", "FeelsLikeC", "humidity", "windspeedKmph"))
    rows = [] if days else [(now.get("localObsDateTime"), text(now, "weatherDesc"), *values)]
    for day in reply["weather"][:days]:
        hours = day["hourly"]
        sky = text(hours[len(hours) // 2], "weatherDesc")
        chance = max(int(hour["chanceofrain"]) for hour in hours)
        rows.append((day["date"], sky, day["mintempC"], day["maxtempC"], None, chance))
    area = reply["nearest_area"][0]
    return [_label(*(text(area, part) for part in ("areaName", "region", "country")))], rows


def _coordinates(place: str) -> tuple[float, float] | None:
    if not (match := _COORDINATES.fullmatch(place)):
        return None
    latitude = -abs(float(match[1])) if match[2] in ("S", "s") else float(match[1])
    longitude = -abs(float(match[3])) if match[4] in ("W", "w") else float(match[3])
    if abs(latitude) > 90 or abs(longitude) > 180:
        raise ToolError("Give the latitude (-90 to 90) first, then the longitude (-180 to 180).")
    return latitude, longitude


def _as_query(place: str) -> str:
    return f"{point[0]},{point[1]}" if (point := _coordinates(place)) else place


def _label(*parts: str | None) -> str:
    return ", ".join(dict.fromkeys(one_line(part, 80) for part in parts if part))


def _amount(value: Number, unit: str, imperial: bool) -> str:
    if value is None:
        return "unknown"
    number = float(value)
    if imperial and unit != "%":
        number, unit = {
            "°C": (number * 1.8 + 32, "°F"),
            " km/h": (number / 1.609344, " mph"),
            " mm": (number / 25.4, " in"),
        }[unit]
    return f"{round(number, 2 if unit == ' in' else 1) + 0:g}{unit}"


def _moment(imperial: bool, time: str | None, sky: str | None, *values: Number) -> str:
    air, felt, humidity, wind = (
        _amount(value, unit, imperial)
        for value, unit in zip(values, ("°C", "°C", "%", " km/h"), strict=True)
    )
    when = f"Now ({one_line(time).replace('T', ' ')} local time)" if time else "Now"
    sky = one_line(sky, 80).lower() or "sky unknown"
    return f"{when}: {sky}, {air} (feels like {felt}), humidity {humidity}, wind {wind}"


def _day(imperial: bool, day: str, sky: str | None, *values: Number) -> str:
    low, high, rain, chance = values
    parts = [
        one_line(sky, 80).lower(),
        f"{_amount(low, '°C', imperial)} to {_amount(high, '°C', imperial)}",
        rain is not None and f"precipitation {_amount(rain, ' mm', imperial)}",
        chance is not None and f"{_amount(chance, '%', imperial)} chance of precipitation",
    ]
    return f"{date.fromisoformat(day):%a %Y-%m-%d}: {', '.join(part for part in parts if part)}"


_DEFAULT = Weather()
weather, forecast = _DEFAULT.weather, _DEFAULT.forecast
