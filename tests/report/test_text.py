import numpy as np
import pandas as pd
import pytest

from ccm_lib.report.text import format_interval, percent_table, select, verdict

SCORES = pd.DataFrame(
    [("A", "home", 0.76, 0.75, 0.772), ("A", "away", -0.0001, np.nan, np.nan)],
    columns=["method", "test_set", "value", "low", "high"],
)


def test_intervals_as_text():
    assert format_interval(select(SCORES, test_set="home")) == "0.760 (0.750, 0.772)"
    assert format_interval((-0.01, -0.03, 0.01), signed=True, digits=2) == "−0.01 (−0.03, +0.01)"
    assert format_interval((-0.02, -0.04, -1e-4), signed=True, digits=2) == "−0.02 (−0.04, −0.00)"
    assert percent_table(SCORES, "test_set").loc["A"].tolist() == ["76.0 (75.0, 77.2)", "0.0"]


@pytest.mark.parametrize(
    ("values", "expected", "word"),
    [
        ([0.05, 0.03], "better", "Held"),
        ([0.05, 0.01], "better", "Held in part"),
        ([0.01, 0.01], "better", "Unclear"),
        ([0.01, -0.01], "better", "Did not hold"),
        ([0.01, -0.01], "level", "Held"),
        ([-0.02], "no worse", "Did not hold"),
        ([], "better", "Not tested with these parameters"),
    ],
)
def test_verdicts(values, expected, word):
    gaps = pd.DataFrame({"value": values}).eval("low = value - 0.02").eval("high = value + 0.02")
    assert verdict("So.", gaps, expected).startswith(f"- **{word}.** So.")
