import os
import re
import subprocess
import sys
from datetime import datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from journeyman import ToolError
from journeyman.threads import block_on
from journeyman.tools import calculator, current_time


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2^3", "8"),
        ("-2^2", "-4"),
        ("2^3^2", "512"),
        ("15%", "0.15"),
        ("15% of 2,340", "351"),
        ("200 * 15%", "30"),
        ("80 + 15%", "92"),
        ("10% + 15%", "0.25"),
        ("10 % 3", "1"),
        ("sqrt(144) + 1", "13"),
        ("0.1 + 0.2", "0.3"),
        ("1/3", "0.333333333333333"),
        ("$1,250.50 × 2", "2501"),
        ("round(2.675, 2)", "2.68"),
        ("max(1, 200, 3)", "200"),
        ("200*15%-5", "25"),
        ("100-10%-5%", "85.5"),
        ("50%-10%", "0.4"),
        ("-5% + 10%", "0.05"),
        ("floor(log(1000, 10))", "3"),
        ("12345678901234567890.5*2", "24691357802469135781"),
        ("1.5e3 + .5", "1500.5"),
        ("10!", "3628800"),
        ("2**64 + 0.5", "18446744073709551616.5"),
        ("007 + 1.05", "8.05"),
    ],
)
async def test_the_calculator(expression, value):
    assert await calculator(expression) == value


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("9**9**9", "1000 digits"),
        ("10^999 * 10^999", "1000 digits"),
        ("1e999", "1000 digits"),
        ("factorial(10^9)", "1000 digits"),
        ("1/0", "divides by zero"),
        ("sqrt(-1)", "no value"),
        ("3,5 + 1", "point for decimals"),
        ("max(1,200)", "without commas"),
        ("__import__('os')", "not arithmetic"),
        ("(" * 500 + "1" + ")" * 500, "not an expression"),
        ("1+" * 5000, "longer than"),
    ],
)
async def test_the_calculator_refuses(expression, cause):
    with pytest.raises(ToolError, match=cause):
        await calculator(expression)


@given(st.lists(st.sampled_from([*"0129.+-*/^%(),! e", "sqrt(", "round(", "[", "]"]), max_size=14))
def test_any_expression_gives_a_number_or_a_message(parts):
    try:
        result = block_on(calculator("".join(parts)))
    except ToolError as error:
        assert str(error)
    else:
        assert re.fullmatch(r"-?[\d.]+(e[+-]\d+)?", result)


@given(st.integers(-(10**30), 10**30), st.integers(-999, 999), st.integers(0, 99))
def test_decimal_arithmetic_is_exact(a, b, cents):
    result = block_on(calculator(f"{a} * {b} + 0.{cents:02}"))
    assert Fraction(result) == a * b + Fraction(cents, 100)


@pytest.mark.parametrize("name", ["Asia/Tokyo", "tokyo"])
def test_the_time_in_a_zone(name):
    before = datetime.now(ZoneInfo("Asia/Tokyo")).replace(microsecond=0)
    weekday, stamp, zone = current_time(name).split()
    moment = datetime.fromisoformat(stamp)
    assert before <= moment <= datetime.now(ZoneInfo("UTC"))
    assert (weekday, stamp[-6:], zone) == (f"{moment:%A},", "+09:00", "(Asia/Tokyo)")


def test_an_unknown_zone_is_named():
    with pytest.raises(ToolError, match="'Mars' is not a time zone"):
        current_time("Mars")


def test_a_machine_without_zones_is_told_what_to_install():
    program = """
import sys
sys.modules["tzdata"] = None
from journeyman.tools import current_time
print(current_time())
current_time("Europe/Oslo")
"""
    environment = {**os.environ, "PYTHONTZPATH": ""}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"day, 20" in done.stdout and b"pip install 'journeyman[tools]'" in done.stderr
