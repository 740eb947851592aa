"""Two more worlds, which only the held-out tasks use. Do not read this while tuning."""

from worlds import find, named

ROOMS = {  # temperature, devices
    "kitchen": (21.5, ["dishwasher", "fridge"]),
    "bedroom": (18.0, ["humidifier"]),
    "garage": (9.5, ["freezer", "car charger"]),
    "living room": (22.5, ["television"]),
}
DEVICES = {"dishwasher": 38, "fridge": 29, "humidifier": 13, "freezer": 46, "car charger": 215}
DEVICES["television"] = 17


def read_temperature(room: str) -> float:
    """Current temperature of a room in Celsius."""
    if "attic" in room.lower():
        raise ConnectionError("The attic sensor is offline")
    return find(ROOMS, room, "room")[0]


def list_devices(room: str) -> list[str]:
    """List the devices in a room."""
    return find(ROOMS, room, "room")[1]


def energy_used(device: str) -> int:
    """Energy a device has used this month, in kWh."""
    return find(DEVICES, device, "device")


def electricity_tariff() -> dict:
    """Get the electricity supplier and the price per kWh in dollars."""
    return {"supplier": "Northwind Power", "price_per_kwh": 0.24}


def door_status(door: str) -> str:
    """Check whether a door is locked."""
    doors = {"front": "locked", "back": "unlocked"}
    return find(doors, door.lower().removesuffix("door").strip(" _"), "door")


def set_thermostat(room: str, celsius: float) -> str:
    """Set the target temperature of a room."""
    if (room := named(ROOMS, room, "room")) == "garage":
        raise ValueError("The garage has no thermostat")
    return f"Thermostat in the {room} set to {celsius:g} C"


TEAMS = {  # points, top scorer
    "Harbour City": (47, "Leo Marsh"),
    "Redfield": (52, "Sami Koskinen"),
    "Oakmoor": (33, "Dario Conti"),
    "Westbrook": (39, "Ben Achebe"),
}
PLAYERS = {
    "Leo Marsh": {"team": "Harbour City", "goals": 15, "matches": 20},
    "Sami Koskinen": {"team": "Redfield", "goals": 19, "matches": 24},
    "Dario Conti": {"team": "Oakmoor", "goals": 8, "matches": 22},
    "Ben Achebe": {"team": "Westbrook", "goals": 12, "matches": 23},
}
FIXTURES = {
    "Harbour City": ("Oakmoor", "2027-01-16", "Quay Park"),
    "Oakmoor": ("Harbour City", "2027-01-16", "Quay Park"),
    "Redfield": ("Westbrook", "2027-01-23", "Millers Field"),
    "Westbrook": ("Redfield", "2027-01-23", "Millers Field"),
}


def league_points(team: str) -> int:
    """Get a team's points in the league table."""
    return find(TEAMS, team, "team")[0]


def top_scorer(team: str) -> str:
    """Get the name of a team's top scorer."""
    return find(TEAMS, team, "team")[1]


def player_stats(player: str) -> dict:
    """Get a player's team, goals and matches played this season."""
    return find(PLAYERS, player, "player")


def next_match(team: str) -> dict:
    """Get the opponent, date and stadium of a team's next match."""
    return dict(zip(("opponent", "date", "stadium"), find(FIXTURES, team, "team"), strict=True))


def ticket_price(stadium: str) -> float:
    """Price of one ticket at a stadium, in pounds."""
    if "elm" in stadium.lower():
        raise ConnectionError("The ticket office's system is unavailable")
    prices = {"Quay Park": 26.5, "Foundry Lane": 31.0, "Millers Field": 18.5}
    return find(prices, stadium, "stadium")


def follow_team(team: str) -> str:
    """Subscribe to score alerts for a team."""
    return f"Now following {named(TEAMS, team, 'team')}"


WORLDS = {
    "home": [
        read_temperature,
        list_devices,
        energy_used,
        electricity_tariff,
        door_status,
        set_thermostat,
    ],
    "league": [league_points, top_scorer, player_stats, next_match, ticket_price, follow_team],
}
WRITES = {"set_thermostat", "follow_team"}
