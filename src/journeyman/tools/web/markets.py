"""Exchange rates and share prices."""

import datetime
import math
import re
from decimal import Decimal

from pydantic import SecretStr

from journeyman.errors import ToolError
from journeyman.tools.toolbox import Toolbox, one_line
from journeyman.tools.web.service import Refusal, Service, explanation


class ExchangeRates(Toolbox):
    """The tool `exchange_rate`, on a Frankfurter server of your choice.

    Agent(model, tools=[ExchangeRates(base_url="http://localhost:8080")])
    """

    def __init__(self, *, base_url: str | None = None, timeout: float = 15) -> None:
        url = "https://api.frankfurter.dev"
        self._service = Service("Frankfurter", url, "", base_url, None, timeout)
        self._offer(self.exchange_rate, effect="read")

    async def exchange_rate(
        self,
        from_currency: str,
        to_currency: str,
        amount: float = 1,
        date: datetime.date | None = None,
    ) -> str:
        """Convert money at the central banks' daily rate.

        Args:
            from_currency: A code such as USD.
            date: A past day. Leave it out for the latest rate.
        """
        base, quote = from_currency.strip().upper(), to_currency.strip().upper()
        if not re.fullmatch("[A-Z]{3}/[A-Z]{3}", pair := f"{base}/{quote}"):
            raise ToolError("Give each currency as its three-letter code, such as USD or EUR.")
        if not math.isfinite(amount):
            raise ToolError("amount must be a number.")
        try:
            reply = await self._service.json(f"/v2/rate/{pair}", date and {"date": str(date)})
        except Refusal as refusal:
            if refusal.status not in (404, 422):
                raise
            raise ToolError(f"There is no rate for {pair}. Check the codes and the date.") from None
        with self._service.understood():
            given, rate = Decimal(str(amount)).normalize(), Decimal(str(float(reply["rate"])))
            total = given * rate
            return (
                f"{given:,f} {base} = {total:,.{max(2, 4 - total.adjusted()) if total else 2}f} "
                f"{quote}, at the rate of {rate:f} on {one_line(reply['date'])}.\n"
                "Source: Frankfurter"
            )


class Stocks(Toolbox):
    """The tool `stock_quote`, on Alpha Vantage. The key is by default `ALPHAVANTAGE_API_KEY`.

    Agent(model, tools=[Stocks(api_key=key)])
    """

    def __init__(
        self,
        *,
        api_key: str | SecretStr | None = None,
        base_url: str | None = None,
        timeout: float = 15,
    ) -> None:
        facts = "Alpha Vantage", "https://www.alphavantage.co", "ALPHAVANTAGE_API_KEY"
        self._service = Service(*facts, base_url, api_key, timeout)
        self._offer(self.stock_quote, effect="read")

    async def stock_quote(self, symbol: str) -> str:
        """Get a share's price on its latest trading day.

        Args:
            symbol: A ticker such as IBM or, outside the US, TSCO.LON.
        """
        if not re.fullmatch(r"[A-Z0-9.:^=-]{1,20}", symbol := symbol.strip().upper().lstrip("$")):
            raise ToolError("Give a ticker symbol such as IBM, not the company's name.")
        key = self._service.key(needed=True)
        query = {"function": "GLOBAL_QUOTE", "symbol": symbol, "apikey": key}
        reply = await self._service.json("/query", query)
        for notice in ("Error Message", "Information", "Note"):  # all come with status 200
            if notice in reply:
                raise ToolError(f"Alpha Vantage gave no price. {explanation(reply[notice])}")
        with self._service.understood():
            if not (quote := reply["Global Quote"]):
                raise ToolError(f"Alpha Vantage knows no symbol {symbol}.")
            price, change = float(quote["05. price"]), float(quote["09. change"])
            return (
                f"{symbol}: {price} on {one_line(quote['07. latest trading day'])}, {change:+} "
                f"({one_line(quote['10. change percent'])}) since the close before, in the "
                "currency of its exchange. It is not a live price.\nSource: Alpha Vantage"
            )


exchange_rate, stock_quote = ExchangeRates().exchange_rate, Stocks().stock_quote
