"""The scorecard, run on the recorded results of the other chapters."""

import re

import pandas as pd
from typer.testing import CliRunner

from ccm_lib._cli import app
from ccm_lib.publish import chapter_table


def test_it_covers_the_paper_and_its_verdicts_follow_the_results(tmp_path):
    outcome = CliRunner().invoke(app, ["run", "scorecard", "--out", str(tmp_path / "out")])
    assert outcome.exit_code == 0, outcome.output
    card = pd.read_csv(tmp_path / "out" / "results.csv")

    named = set(re.findall(r"(?:Figure|Table) \d+", " ".join(card["source"])))
    assert named == {"Table 1", *(f"Figure {number}" for number in range(1, 14))}
    assert card[["published", "ours", "setup"]].notna().all(axis=None)
    for row in card.itertuples():
        assert (row.verdict == "not testable here") == (row.comparisons == 0)
        assert (row.verdict == "reproduced") == (0 < row.passed == row.comparisons)
        failed = row.verdict in ("not reproduced", "inconclusive")
        assert failed == (2 * row.passed < row.comparisons)
        assert isinstance(row.cause, str) == (row.verdict in ("partly", "not reproduced"))

    # The book proves the first of these and disproves the second.
    verdicts = card.set_index("claim")["verdict"]
    assert verdicts["RES is consistent when U is independent of S"] == "reproduced"
    assert verdicts["RES's theorem also holds under logistic loss"] == "not reproduced"
    assert list(card.query("cause == 'the paper is wrong'")["claim"]) == [
        "RES's theorem also holds under logistic loss"
    ]

    gaps = chapter_table("xrays", "differences").query(
        "method == 'CCM EYE' and baseline != 'CCM RES' and train_correlation == 0.65"
    )
    row = card.set_index("claim").loc["EYE beats the baselines at every test correlation"]
    assert (row["passed"], row["comparisons"]) == ((gaps["low"] > 0).sum(), len(gaps))
    assert row["low"] == gaps["low"].min()
