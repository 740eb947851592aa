import pytest

from journeyman import metering, tool


@pytest.fixture
def no_backoff(monkeypatch):
    """Retries wait only for as long as the server asks."""
    monkeypatch.setattr(metering.random, "uniform", lambda low, high: 0)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(amount: int) -> str:
        """Send money."""
        paid.append(amount)
        return f"paid {amount}"

    return pay
