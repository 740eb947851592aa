"""The time, as a tool, because a clock in the instructions would spoil prompt caches."""

from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from journeyman.errors import ToolError
from journeyman.toolkit import tool


@tool(effect="read")
def current_time(timezone: str | None = None) -> str:
    """Get the current date, weekday and time.

    Args:
        timezone: Such as Europe/Oslo. Leave it out for the local time.
    """
    zone = _zone(timezone) if timezone and timezone.lower() != "local" else None
    now = datetime.now(zone).astimezone(zone)
    return f"{now:%A}, {now.isoformat(timespec='seconds')} ({zone or now.tzname()})"


def _zone(name: str) -> ZoneInfo:
    wanted = name.strip().replace(" ", "_")
    try:
        return ZoneInfo(wanted)
    except (LookupError, ValueError, OSError):
        for known in sorted(available_timezones()):
            if f"/{known}".lower().endswith(f"/{wanted}".lower()):
                return ZoneInfo(known)
    raise ToolError(f"{name[:60]!r} is not a time zone. Give a name such as Asia/Tokyo or UTC.")
