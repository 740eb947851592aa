"""Built-in tools. Each works as it is in `tools=[...]`."""

from typing import TYPE_CHECKING

from journeyman.lazy import exports

if TYPE_CHECKING:
    from journeyman.tools.agenda import Calendar as Calendar
    from journeyman.tools.arithmetic import calculator as calculator
    from journeyman.tools.clock import current_time as current_time
    from journeyman.tools.code_mode import CodeMode as CodeMode
    from journeyman.tools.encyclopedia import Wikipedia as Wikipedia
    from journeyman.tools.encyclopedia import wikipedia as wikipedia
    from journeyman.tools.fetch import Web as Web
    from journeyman.tools.fetch import fetch_url as fetch_url
    from journeyman.tools.fetch import response_time as response_time
    from journeyman.tools.files import Files as Files
    from journeyman.tools.mail import Mail as Mail
    from journeyman.tools.mail import send_mail as send_mail
    from journeyman.tools.markets import ExchangeRates as ExchangeRates
    from journeyman.tools.markets import Stocks as Stocks
    from journeyman.tools.markets import exchange_rate as exchange_rate
    from journeyman.tools.markets import stock_quote as stock_quote
    from journeyman.tools.mcp_client import MCP as MCP
    from journeyman.tools.person import ask_user as ask_user
    from journeyman.tools.sandbox import Python as Python
    from journeyman.tools.sandbox import run_python as run_python
    from journeyman.tools.search import WebSearch as WebSearch
    from journeyman.tools.search import web_search as web_search
    from journeyman.tools.sql import Database as Database
    from journeyman.tools.todo import Todo as Todo
    from journeyman.tools.weather_reports import Weather as Weather
    from journeyman.tools.weather_reports import forecast as forecast
    from journeyman.tools.weather_reports import weather as weather

_MODULES = {
    "agenda": ["Calendar"],
    "arithmetic": ["calculator"],
    "clock": ["current_time"],
    "code_mode": ["CodeMode"],
    "encyclopedia": ["Wikipedia", "wikipedia"],
    "fetch": ["Web", "fetch_url", "response_time"],
    "files": ["Files"],
    "mail": ["Mail", "send_mail"],
    "markets": ["ExchangeRates", "Stocks", "exchange_rate", "stock_quote"],
    "mcp_client": ["MCP"],
    "person": ["ask_user"],
    "sandbox": ["Python", "run_python"],
    "search": ["WebSearch", "web_search"],
    "sql": ["Database"],
    "todo": ["Todo"],
    "weather_reports": ["Weather", "forecast", "weather"],
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = exports(__name__, _MODULES)
