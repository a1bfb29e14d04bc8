"""Parameters arrive from papermill and the command line in many forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccm_lib.publish import check
from ccm_lib.publish.parameters import convert_all, parse_parameters

CELL = """
# How strongly to penalise,
# on standardised columns.
alpha: float | None = 0.1
thresholds = [
    1.0,
    0.5,
]  # where to cut; 1 = nothing
standardize = True  # scale the columns
n_seeds = 5
target = "a # b"  # the outcome
concepts = ["age"]
group = None
table = ""  # path to a table
"""


def typed(name, text):
    return convert_all(parse_parameters(CELL), [(name, text)])[name]


def test_comments_and_defaults_are_read():
    found = parse_parameters(CELL)
    assert found["alpha"].meaning == "How strongly to penalise, on standardised columns."
    assert found["thresholds"].meaning == "where to cut; 1 = nothing"
    assert (found["target"].default, found["target"].meaning) == ("a # b", "the outcome")
    assert found["n_seeds"].meaning == ""
    assert [name for name in found if found[name].is_path] == ["table"]


def test_a_computed_default_is_refused():
    with pytest.raises(ValueError, match="grid must be a plain value"):
        parse_parameters("grid = range(3)")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("thresholds", "[1, 0.9]", [1.0, 0.9]),
        ("thresholds", "1,9e-1", [1.0, 0.9]),
        ("thresholds", "0.8", [0.8]),
        ("alpha", "1e-3", 0.001),
        ("standardize", "false", False),
        ("n_seeds", "1e2", 100),
        ("n_seeds", "9007199254740993", 9007199254740993),
        ("target", "1", "1"),
        ("target", "true", "true"),
        ("target", "None", "None"),
        ("target", "a,b", "a,b"),
        ("concepts", "age, 007,true", ["age", "007", "true"]),
        ("concepts", '"a,b",weight [kg]', ["a,b", "weight [kg]"]),
        ("concepts", "['a,b', 'c']", ["a,b", "c"]),
        ("concepts", "[age, gcs]", ["age", "gcs"]),
        ("concepts", "[Na],[K]", ["[Na]", "[K]"]),
        ("concepts", "", []),
        ("group", "12", "12"),
        ("table", "", ""),
    ],
)
def test_typed_text_takes_the_type_of_the_default(name, text, expected):
    assert repr(typed(name, text)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n_sead", "3", "Did you mean n_seeds"),
        ("zzz", "3", "Choose from: alpha, thresholds"),
        ("alpha", "0,1", "alpha must be a number"),
        ("alpha", "nan", "alpha must be a number"),
        ("standardize", "flase", "standardize must be true or false"),
        ("thresholds", "[1, high]", "thresholds must be a number, not 'high'"),
        ("table", "absent.csv", "table: there is no file or folder .*absent.csv"),
    ],
)
def test_bad_text_is_refused_by_name(name, text, message):
    with pytest.raises(ValueError, match=message):
        typed(name, text)


def test_a_parameter_given_twice_is_refused():
    with pytest.raises(ValueError, match="alpha is given twice"):
        convert_all(parse_parameters(CELL), [("alpha", "1"), ("alpha", "2")])


def test_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my cohort.csv").touch()
    assert typed("table", "my cohort.csv") == str(tmp_path / "my cohort.csv")


def test_what_plain_papermill_passes():
    assert check.numbers("t", "[1, 0.9]") == check.numbers("t", np.array([1, 0.9])) == [1, 0.9]
    assert check.number("alpha", "1e-3") == 0.001
    assert check.boolean("standardize", "false") is False
    assert check.integers("n", 3) == [3]
    assert check.text("target", 1) == "1"
    assert check.choice("size", "224", [128, 224]) == 224
    assert check.path("table", None) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check.integer("n", 2.5), "whole number"),
        (lambda: check.integer("n", True), "must be a number"),
        (lambda: check.integer("n", 1, low=2), "at least 2"),
        (lambda: check.numbers("n", [0.5, 2], high=1), "at most 1"),
        (lambda: check.numbers("n", "[]"), "at least one"),
        (lambda: check.choice("n", "c", "ab"), "one of a, b"),
        (lambda: check.text("n", ["a"]), "one piece of text"),
    ],
)
def test_bounds(call, message):
    with pytest.raises(ValueError, match=f"n .*{message}"):
        call()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.lists(st.text()))
def test_a_printed_list_reads_back(numbers, names):
    assert check.numbers("x", str(numbers)) == numbers
    assert check.names("x", str(names)) == names
