"""Four small worlds of invented data, as plain functions that any framework can take.

No function keeps state, so a write only confirms, and a check can work out any call's result.
"""

import re


def find(table: dict, name: object, what: str):
    """The row that `name` stands for, whatever its case, punctuation, article or plural."""

    def bare(text: object) -> str:
        return re.sub(r"^(the|an?) |\W|_|s$", "", str(text).lower().strip())

    for key, row in table.items():
        if bare(key) == bare(name):
            return row
    raise LookupError(f"No {what} found for '{name}'")


def named(table: dict, name: object, what: str) -> str:
    return find({key: key for key in table}, name, what)


PRODUCTS = {  # price, stock
    "kettle": (34.5, 18),
    "toaster": (42.0, 7),
    "blender": (79.99, 23),
    "desk lamp": (27.25, 41),
    "coffee grinder": (56.0, 12),
    "frying pan": (31.8, 64),
}
ORDERS = {
    "A1042": {"status": "shipped", "product": "blender", "quantity": 2, "tracking": "ZX88310"},
    "A1077": {"status": "packing", "product": "desk lamp", "quantity": 6, "tracking": None},
    "A1103": {"status": "delivered", "product": "kettle", "quantity": 3, "tracking": "ZX90125"},
    "A1150": {"status": "shipped", "product": "toaster", "quantity": 4, "tracking": "QP41776"},
}
CUSTOMERS = {
    "Mara Lindqvist": ["A1042"],
    "Tom Okafor": ["A1077", "A1103"],
    "Ines Duarte": ["A1150"],
}


def get_price(product: str) -> float:
    """Get the unit price of a product in dollars."""
    return find(PRODUCTS, product, "product")[0]


def get_stock(product: str) -> int:
    """How many units of a product are in stock."""
    return find(PRODUCTS, product, "product")[1]


def get_order(order_id: str) -> dict:
    """Look up an order's status, product, quantity and tracking number."""
    return find(ORDERS, order_id, "order")


def list_orders(customer: str) -> list[str]:
    """List the order ids of a customer, by full name."""
    return find(CUSTOMERS, customer, "customer")


def track_parcel(tracking_number: str) -> str:
    """Get the current location of a parcel."""
    if tracking_number.upper().startswith("QP"):
        raise ConnectionError("The carrier's tracking service is not responding")
    return find({"ZX88310": "Leeds depot", "ZX90125": "front porch"}, tracking_number, "parcel")


def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    order = named(ORDERS, order_id, "order")
    if ORDERS[order]["status"] != "packing":
        raise ValueError(f"Order {order} has already left the warehouse and cannot be cancelled")
    return f"Order {order} cancelled"


STAFF = {  # team, manager, extension, vacation days
    "Priya Nair": ("Design", "Helen Brandt", 4417, 14),
    "Jonas Weber": ("Support", "Omar Haddad", 4852, 9),
    "Lucy Tran": ("Finance", "Omar Haddad", 4230, 21),
    "Helen Brandt": ("Design", "Omar Haddad", 4105, 17),
    "Omar Haddad": ("Operations", None, 4961, 6),
}
ROOMS = {"Aspen": (8, "2nd floor"), "Birch": (14, "ground floor"), "Cedar": (22, "5th floor")}


def get_employee(name: str) -> dict:
    """Get an employee's team, manager and phone extension."""
    row = find(STAFF, name, "employee")
    return dict(zip(("team", "manager", "extension"), row, strict=False))


def vacation_days_left(name: str) -> int:
    """Number of vacation days an employee has left this year."""
    return find(STAFF, name, "employee")[3]


def team_budget(team: str) -> int:
    """Get a team's yearly budget in euros."""
    budgets = {"Design": 186000, "Support": 94500, "Finance": 127200, "Operations": 240000}
    return find(budgets, team.lower().removesuffix(" team"), "team")


def room_info(room: str) -> dict:
    """Get the number of seats and the location of a meeting room."""
    seats, location = find(ROOMS, room.lower().removesuffix(" room"), "room")
    return {"seats": seats, "location": location}


def book_room(room: str, day: str) -> str:
    """Book a meeting room for a day of the week."""
    room = named(ROOMS, room.lower().removesuffix(" room"), "room")
    if room == "Cedar":
        raise PermissionError("Cedar is closed for renovation and cannot be booked")
    return f"Booked {room} for {day.title()}"


CITIES = {  # temperature, sky, best hotel
    "Lisbon": (19, "sunny", "Casa Azul"),
    "Oslo": (-4, "snow", "Fjordhus"),
    "Vienna": (7, "fog", "Hotel Amsel"),
    "Porto": (16, "rain", "Ribeira Inn"),
}
HOTELS = {"Casa Azul": 118, "Fjordhus": 164, "Hotel Amsel": 97, "Ribeira Inn": 83}
FLIGHTS = {
    "TP431": {"destination": "Lisbon", "departs": "07:45", "gate": "B12", "fare": 142},
    "DY608": {"destination": "Oslo", "departs": "13:20", "gate": "C4", "fare": 89},
    "OS256": {"destination": "Vienna", "departs": "18:05", "gate": "A27", "fare": 176},
}


def get_weather(city: str) -> dict:
    """Get the current weather in a city."""
    if city.lower().startswith("reykjav"):
        raise TimeoutError("The weather service timed out")
    temperature, sky, _ = find(CITIES, city.partition(",")[0], "city")
    return {"temp_c": temperature, "conditions": sky}


def flight_info(flight_number: str) -> dict:
    """Get a flight's destination, departure time, gate and fare in euros."""
    return find(FLIGHTS, flight_number, "flight")


def recommend_hotel(city: str) -> str:
    """Get the name of the best-rated hotel in a city."""
    return find(CITIES, city.partition(",")[0], "city")[2]


def hotel_rate(hotel: str) -> int:
    """Price of one night at a hotel, in euros."""
    return find(HOTELS, hotel, "hotel")


def exchange_rate(currency: str) -> float:
    """How much of a currency one euro buys, given its code such as USD."""
    return find({"USD": 1.08, "GBP": 0.86, "NOK": 11.6, "CHF": 0.94}, currency, "exchange rate")


def book_hotel(hotel: str, nights: int) -> str:
    """Reserve a hotel room."""
    return f"Reserved {nights} nights at {named(HOTELS, hotel, 'hotel')}, confirmation HX5521"


BOOKS = {  # author, pages, year, copies
    "The Salt Orchard": ("Nadia Ferreira", 412, 2011, 3),
    "Winter Arithmetic": ("Colm Devlin", 268, 1998, 5),
    "Paper Harbour": ("Nadia Ferreira", 336, 2019, 8),
    "Glass Meridian": ("Yuki Aramaki", 590, 2005, 11),
    "Small Engines": ("Colm Devlin", 184, 2016, 4),
}
MEMBERS = {  # loan, due, fines
    "M204": ("Glass Meridian", "2027-03-14", 4.75),
    "M317": ("Winter Arithmetic", "2027-02-09", 12.4),
    "M552": ("Paper Harbour", "2027-04-22", 7.1),
}


def book_details(title: str) -> dict:
    """Get the author, page count and publication year of a book."""
    return dict(zip(("author", "pages", "year"), find(BOOKS, title, "book"), strict=False))


def books_by(author: str) -> list[str]:
    """List the titles that the library has by an author."""
    author = find({row[0]: row[0] for row in BOOKS.values()}, author, "author")
    return [title for title, row in BOOKS.items() if row[0] == author]


def copies_available(title: str) -> int:
    """How many copies of a book are on the shelf."""
    return find(BOOKS, title, "book")[3]


def current_loan(member_id: str) -> dict:
    """Get the book that a member has borrowed and its due date."""
    return dict(zip(("title", "due"), find(MEMBERS, member_id, "member"), strict=False))


def fines_owed(member_id: str) -> float:
    """Get a member's unpaid fines in pounds."""
    return find(MEMBERS, member_id, "member")[2]


def place_hold(title: str, member_id: str) -> str:
    """Put a book on hold for a member."""
    title, member = named(BOOKS, title, "book"), named(MEMBERS, member_id, "member")
    return f"{title} is on hold for {member}"


WORLDS = {
    "shop": [get_price, get_stock, get_order, list_orders, track_parcel, cancel_order],
    "office": [get_employee, vacation_days_left, team_budget, room_info, book_room],
    "travel": [get_weather, flight_info, recommend_hotel, hotel_rate, exchange_rate, book_hotel],
    "library": [book_details, books_by, copies_available, current_loan, fines_owed, place_hold],
}
WRITES = {"cancel_order", "book_room", "book_hotel", "place_hold"}
