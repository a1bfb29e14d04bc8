"""The record of `icu` agrees with itself and with the library."""

import numpy as np

from ccm_lib import EYEClassifierCV
from ccm_lib.datasets.locations import project_dir
from ccm_lib.publish import chapter_table
from ccm_lib.publish.records import Manifest


def test_it_was_made_with_the_librarys_default_rule():
    record = Manifest.read(project_dir() / "data" / "results" / "icu" / "default")
    assert record.details["default_rule"] == EYEClassifierCV([0]).rule


def test_paired_differences_are_differences_of_the_means():
    means = chapter_table("icu").set_index(["method", "test_set", "threshold"])["value"]
    gaps = chapter_table("icu", "differences")
    first, second = (
        means[gaps.set_index([side, "test_set", "threshold"]).index].to_numpy()
        for side in ("method", "baseline")
    )
    np.testing.assert_allclose(gaps["value"], first - second, atol=1e-5)


def test_zeroing_other_columns_never_moves_the_bottleneck():
    scores = chapter_table("icu").query("method == 'CBM'").groupby("test_set")["value"]
    assert scores.nunique().to_dict() == {"external": 1, "shortcuts zeroed": 1}
