import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from journeyman.errors import UsageError
from journeyman.evals import Case, load_cases
from journeyman.userfiles import Document

DATA = [
    {"input": "Add 1, 2", "expected_elements": ["3.10", "no"], "tools_called": ["a", "b"]},
    {"description": "Fails", "input": ["One", "Two"], "expected_error": True},
]
SAME = {
    "a.json": json.dumps(DATA, indent="\t"),
    "b.json": json.dumps({"cases": DATA}),
    "a.jsonl": "\n\n".join(map(json.dumps, DATA)),
    "a.yaml": "- input: Add 1, 2\n  expected_elements: [3.10, no]\n  tools_called: [a, b]\n"
    "  rubric:\n- {description: Fails, input: [One, Two], expected_error: yes}",
    "a.csv": "description,input,expected_elements,tools_called,expected_error\n"
    ',"Add 1, 2",3.10|no,"a, b",\nFails,"[""One"", ""Two""]",,,true',
    "b.CSV": "\ufeffOur cases;;;;\r\n;;;;\r\nInput;Expected elements;Tools called;Expected Error;"
    'Description\r\nAdd 1, 2;"3.10\r\nno";a|b;FALSE;\r\n"[""One"",""Two""]";;;TRUE;Fails\r\n;;;;',
}


@pytest.mark.parametrize("name", SAME)
def test_every_format_gives_the_same_cases(tmp_path, name):
    (tmp_path / name).write_bytes(SAME[name].encode())
    assert load_cases(tmp_path / name) == [Case(**one) for one in DATA]


def test_a_decimal_comma_is_read_only_where_it_is_clear(tmp_path):
    (path := tmp_path / "cases.csv").write_text("input;max_usd\na;0,005\nb;1,5")
    assert [case.max_usd for case in load_cases(path)] == [0.005, 1.5]
    path.write_text("input;max_usd\na;1,000")
    with pytest.raises(UsageError, match="row 2: max_usd"):
        load_cases(path)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MISTAKES = [
    ("yaml", "- input: a\n  equals: b\n- input: c", "line 3: [1]: the case has no check"),
    ("yaml", "- input: a\n  expected_elements: []", "has no check"),
    ("yaml", "- input: a\n  expected_element: b", "line 2: [0].expected_element: there is no such"),
    ("yaml", "- inputs: a\n  equals: b", "Did you mean input?"),
    ("yaml", "- equals: b", "line 1: [0]: input is missing"),
    ("yaml", "- input: a\n  expected_elements: [' ']", "line 2: [0].expected_elements[0]: it is e"),
    ("yaml", "- input: a\n  pattern: (", "line 2: [0].pattern: this is no regular expression"),
    ("yaml", "- input: a\n  equals: b\n  equals: c", "line 3: equals is given twice"),
    ("yaml", "- input: Refund order #12\n  equals: b", "takes #12 for a comment"),
    ("yaml", "- input: Note: this\n  equals: b", "line 1: this is not YAML"),
    ("yaml", "- input: a\n  tools_not_called: a, b", "is not one name"),
    ("yaml", "- input: a\n  equals: b\n  expected_error: true", "has no answer"),
    ("yaml", "- {input: a, equals: b}\n- {input: a, equals: c}", "line 2: [1]: an earlier case"),
    ("yaml", "- input: a\n  check: absent.py:f", "line 2: [0].check: There is no file"),
    ("yaml", "- input: !!python/name:os.system a", "tags such as"),
    ("yaml", "test_cases:\n- {input: a, equals: b}", "Did you mean cases?"),
    ("yaml", "&a [*a]", "holds itself"),
    ("yaml", BOMB, "aliases that multiply"),
    ("yaml", "[" * 100 + "]" * 100, "nested over 64 deep"),
    ("json", '[\n{"input": "a",}]', "line 2: this is not JSON"),
    ("json", "[" * 100_000, "holds itself"),
    ("json", " ", "has no cases"),
    ("jsonl", '{"input": "a", "equals": 1}\n{"input": "b", "max_usd": -1}', "line 2: max_usd"),
    ("csv", "input,equals\na,b\nc,d\nHi, you,e", "row 4: a cell has no column"),
    ("csv", "input,equal\na,b", "Did you mean equals?"),
    ("csv", 'input,equals\n"a,b', "never closed"),
    ("csv", 'input,fields\na,{"b": 1', "row 2: fields"),
    ("txt", "a", "must end in"),
]


@pytest.mark.parametrize(("suffix", "text", "message"), MISTAKES, ids=[x[2] for x in MISTAKES])
def test_a_mistake_is_named_with_its_place(tmp_path, suffix, text, message):
    (path := tmp_path / f"cases.{suffix}").write_text(text)
    with pytest.raises(UsageError) as caught:
        load_cases(path)
    assert str(path) in str(caught.value) and message in str(caught.value)


def test_a_check_is_loaded_from_beside_the_file(tmp_path):
    (tmp_path / "own.py").write_text("def double(run): return run * 2")
    (tmp_path / "cases.yaml").write_text("- {input: a, check: 'own.py:double'}")
    assert load_cases(tmp_path / "cases.yaml")[0].check(2) == 4


@given(st.lists(st.sampled_from([*"-[]{}:,\n \"'&*#?|a1", "input: ", "equals: ", "<<: "])))
def test_any_text_gives_cases_or_a_usage_error(parts):
    for is_json in (True, False):
        with suppress(UsageError):
            cases = Document("cases", "".join(parts), is_json).validate(list[Case])
            assert all(case.checks() for case in cases)
