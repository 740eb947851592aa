"""Arithmetic that is exact where it can be, and whose every step is bounded."""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any, TypeAlias

from journeyman.errors import ToolError

Number: TypeAlias = Fraction | float
MAX_LENGTH, MAX_DIGITS = 2000, 1000
_MAX_BITS = int(MAX_DIGITS * math.log2(10))
_TOO_LARGE = f"A number would have more than {MAX_DIGITS} digits."
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SPELLINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\^", "**"),
    (r"[×·]|(?<=[\d)])\s+x\s+|(?<=%)\s*of\b", "*"),
    (r"÷", "/"),
    (r"[−–]", "-"),
    (r"π", "pi"),
    (r"[$€£]|=\s*$", ""),
    (r"(?<![\w.])0+(?=\d)", ""),
    (r"(?<![\w.])(\d+)!", r"factorial(\1)"),
    (rf"({_NUMBER})\s*%(?=\s*($|[*/),+]|-))", r"percent(\1)"),
    (r"\bmod\b", "%"),
    (r"(?<![\w.])(\d*)\.(\d+)(?![\w.])", lambda m: f"({int(m[1] + m[2])}/{10 ** len(m[2])})"),
]


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        bits = math.log2(max(abs(base.numerator), base.denominator))
        if not bits or abs(exponent) <= _MAX_BITS / bits:
            return base**exponent.numerator
    return math.pow(base, exponent)


def _whole(function: Callable[..., int], most: float = math.inf) -> Callable[..., int]:
    def on_whole_numbers(*values: Number) -> int:
        if any(value != int(value) for value in values):
            raise ValueError("it needs whole numbers")
        if any(value > most for value in values):
            raise OverflowError
        return function(*map(int, values))

    return on_whole_numbers


def _log(value: Number, base: Number = math.e) -> Number:
    result = math.log(value, base)
    return Fraction(round(result)) if _power(base, Fraction(round(result))) == value else result


def _round(value: Number, places: Number = 0) -> Number:
    """Halves go away from zero, as on paper."""
    scale = Fraction(10) ** max(min(int(places), MAX_DIGITS), -MAX_DIGITS)
    size = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return size if value >= 0 else -size


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = "sqrt cbrt exp log2 log10 sin cos tan asin acos atan degrees radians floor ceil"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    "log": _log,
    "ln": math.log,
    "abs": abs,
    "pow": _power,
    "round": _round,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values),
    "mean": lambda *values: sum(values) / len(values),
    "percent": lambda value: value / 100,
    "factorial": _whole(math.factorial, 500),
    "comb": _whole(math.comb, 3000),
    "gcd": _whole(math.gcd),
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


def work_out(expression: str) -> str:
    """The value of an expression as people write it. Raises `ToolError` if it has none."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is longer than {MAX_LENGTH} characters.")
    text = " ".join(expression.replace("math.", "").split())
    if not re.search(r"\w\(", text):  # inside a function's brackets, a comma parts arguments
        text = re.sub(r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])", _without_commas, text)
    elif re.search(r"\d,\d{3}(?!\d)", text):
        raise ToolError("Write numbers without commas, and put a space after each other comma.")
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    try:
        return _written(_value(ast.parse(text, mode="eval").body))
    except ZeroDivisionError:
        raise ToolError("That divides by zero.") from None
    except OverflowError:
        raise ToolError(_TOO_LARGE) from None
    except (SyntaxError, RecursionError, MemoryError):
        raise ToolError(f"{expression[:100]!r} is not an expression such as (2 + 3) * 4.") from None
    except (ValueError, TypeError) as error:
        raise ToolError(f"That has no value: {error}.") from None


def _without_commas(match: re.Match[str]) -> str:
    return match[0].replace(",", "")


def _value(node: ast.expr) -> Number:
    value: Any
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            value = number if number == math.inf else Fraction(repr(number))
        case ast.Name(id=name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(node.operand))
        case ast.BinOp(op=ast.Add() | ast.Sub(), right=ast.Call(func=ast.Name(id="percent"))) if (
            not _is_percent(node.left)
        ):
            value = _value(node.left) * _OPERATORS[type(node.op)](1, _value(node.right))
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(node.left), _value(node.right))
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
            lists = [arg.elts if isinstance(arg, ast.List) else [arg] for arg in node.args]
            value = _FUNCTIONS[name](*(_value(item) for items in lists for item in items))
        case _:
            raise ToolError(
                f"{ast.unparse(node)[:60]!r} is not arithmetic. Use numbers, with a point for "
                f"decimals, and these: + - * / // ^ % {' '.join([*_CONSTANTS, *_FUNCTIONS])}"
            )
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    exact = Fraction(value)
    if max(exact.numerator.bit_length(), exact.denominator.bit_length()) > _MAX_BITS:
        return float(exact)
    return exact


def _is_percent(node: ast.expr) -> bool:
    """As on a pocket calculator, 80 + 15% is 92; but 10% + 15% is 25%."""
    if isinstance(node, ast.UnaryOp):
        return _is_percent(node.operand)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _is_percent(node.left) and _is_percent(node.right)
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "percent"


def _written(value: Number) -> str:
    exact = Fraction(value)
    if isinstance(value, Fraction) and exact.denominator == 1:
        return str(exact)
    digits = 15 if isinstance(value, float) else max(15, len(str(abs(int(exact)))) + 6)
    context = Context(digits, ROUND_HALF_UP)
    shown = context.divide(Decimal(exact.numerator), Decimal(exact.denominator)).normalize(context)
    return f"{shown:f}" if -7 < shown.adjusted() < digits else f"{shown:e}"
