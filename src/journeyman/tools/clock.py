"""The time, as a tool, because a clock in the instructions would spoil prompt caches."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from journeyman.errors import ToolError, needs_extra
from journeyman.toolkit import tool


@tool(effect="read")
def current_time(timezone: str | None = None) -> str:
    """Get the current date, weekday and time.

    Args:
        timezone: Such as Europe/Oslo. Leave it out for the local time.
    """
    zone = time_zone(timezone) if timezone and timezone.lower() != "local" else None
    now = datetime.now(zone).astimezone(zone)
    return f"{now:%A}, {now.isoformat(timespec='seconds')} ({zone or now.tzname()})"


def time_zone(name: str) -> ZoneInfo:
    """Under its proper name, although macOS and Windows would open it under any case."""
    if known := _names().get(name.strip().replace(" ", "_").lower()):
        return ZoneInfo(known)
    raise ToolError(f"{name[:60]!r} is not a time zone. Give a name such as Asia/Tokyo or UTC.")


@cache
def _names() -> dict[str, str]:
    """Each zone by its name, and by its city."""
    if not (zones := sorted(available_timezones(), reverse=True)):  # as on Windows
        with needs_extra("tools"):
            import tzdata  # type: ignore[import-untyped]  # noqa: F401
    cities = {zone.rpartition("/")[2].lower(): zone for zone in zones}
    return cities | {zone.lower(): zone for zone in zones}
