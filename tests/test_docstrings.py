import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from journeyman import tool

STYLES = {
    "google": "Args:\n  city (tuple(str)): Where: a\n    town.\n  days: How many.\n"
    "Returns:\n  x: y",
    "prose": "Params:\n    city: Where: a\n    town.\n    days:\n      How many.\n\nBye.",
    "one-line result": "Args:\n  city: Where: a\n    town.\n  days(int): How many.\nReturns: Rain.",
    "odd section": "Args:\n\n  `city`: Where: a\n    town.\n  `days` : How many.\nNote:\n  x: y",
    "numpy": "Parameters\n----------\ncity : str\n    Where: a\n    town.\ndays\n    How many.\n\n"
    "Returns\n-------\ndays : int\n    No.",
    "sphinx": ":param str city: Where: a\n    town.\n:type days: int\n:param days: How many.",
    "epydoc": "@param city: Where: a\n    town.\n@param days: How many.",
}


def spec_of(docstring):
    def forecast(city: str, days: int): ...

    forecast.__doc__ = docstring
    return tool(forecast).spec


@pytest.mark.parametrize("style", STYLES)
def test_each_style_of_docstring_describes_a_tool(style):
    spec = spec_of(f"Get a forecast.\n\nNote: it may be wrong.\n\n{STYLES[style]}")
    assert spec.description == "Get a forecast.\n\nNote: it may be wrong."
    about = {name: one["description"] for name, one in spec.schema["properties"].items()}
    assert about == {"city": "Where: a\ntown.", "days": "How many."}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("\n".join(STYLES.values()).split("\n"))))
def test_a_jumbled_docstring_keeps_its_summary(lines):
    assert spec_of("\n".join(["Summary.", "", *lines])).description.startswith("Summary.")
