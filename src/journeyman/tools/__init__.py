"""Built-in tools. Each works as it is in `tools=[...]`."""

from typing import TYPE_CHECKING

from journeyman.lazy import exports

if TYPE_CHECKING:
    from journeyman.tools.arithmetic import calculator as calculator
    from journeyman.tools.calendar.agenda import Calendar as Calendar
    from journeyman.tools.clock import current_time as current_time
    from journeyman.tools.files import Files as Files
    from journeyman.tools.mail import Mail as Mail
    from journeyman.tools.mail import send_mail as send_mail
    from journeyman.tools.mcp.client import MCP as MCP
    from journeyman.tools.person import ask_user as ask_user
    from journeyman.tools.sandbox.code_mode import CodeMode as CodeMode
    from journeyman.tools.sandbox.python import Python as Python
    from journeyman.tools.sandbox.python import run_python as run_python
    from journeyman.tools.sql import Database as Database
    from journeyman.tools.todo import Todo as Todo
    from journeyman.tools.web.markets import ExchangeRates as ExchangeRates
    from journeyman.tools.web.markets import Stocks as Stocks
    from journeyman.tools.web.markets import exchange_rate as exchange_rate
    from journeyman.tools.web.markets import stock_quote as stock_quote
    from journeyman.tools.web.pages import Web as Web
    from journeyman.tools.web.pages import fetch_url as fetch_url
    from journeyman.tools.web.pages import response_time as response_time
    from journeyman.tools.web.search import WebSearch as WebSearch
    from journeyman.tools.web.search import Wikipedia as Wikipedia
    from journeyman.tools.web.search import web_search as web_search
    from journeyman.tools.web.search import wikipedia as wikipedia
    from journeyman.tools.web.weather import Weather as Weather
    from journeyman.tools.web.weather import forecast as forecast
    from journeyman.tools.web.weather import weather as weather

_MODULES = {
    "calendar.agenda": ["Calendar"],
    "arithmetic": ["calculator"],
    "clock": ["current_time"],
    "sandbox.code_mode": ["CodeMode"],
    "web.pages": ["Web", "fetch_url", "response_time"],
    "files": ["Files"],
    "mail": ["Mail", "send_mail"],
    "web.markets": ["ExchangeRates", "Stocks", "exchange_rate", "stock_quote"],
    "mcp.client": ["MCP"],
    "person": ["ask_user"],
    "sandbox.python": ["Python", "run_python"],
    "web.search": ["WebSearch", "Wikipedia", "web_search", "wikipedia"],
    "sql": ["Database"],
    "todo": ["Todo"],
    "web.weather": ["Weather", "forecast", "weather"],
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = exports(__name__, _MODULES)
