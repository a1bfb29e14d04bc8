import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccm_lib.datasets.resampling import patient_folds, resample_to_correlation


def columns(counts):
    cell = np.random.default_rng(0).permutation(np.repeat(np.arange(4), counts))
    return cell // 2, cell % 2


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(40, 3000), min_size=4, max_size=4), st.floats(-1, 1))
def test_any_correlation_is_reached_when_every_kind_of_row_is_common(counts, correlation):
    target, shortcut = columns(counts)
    rows = resample_to_correlation(target, shortcut, correlation)
    assert np.corrcoef(target[rows], shortcut[rows])[0, 1] == pytest.approx(correlation, abs=0.02)
    assert (np.diff(rows) > 0).all()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12), min_size=4, max_size=4), st.floats(-1, 1))
def test_small_counts_give_the_correlation_or_an_error(counts, correlation):
    target, shortcut = columns(counts)
    try:
        rows = resample_to_correlation(target, shortcut, correlation)
    except ValueError as error:
        assert "counts do not allow" in str(error)
    else:
        assert abs(np.corrcoef(target[rows], shortcut[rows])[0, 1] - correlation) < 0.02 + 1e-12


def test_a_balanced_table_loses_the_share_that_the_closed_form_gives():
    # Keeping a share k of both discordant cells gives a correlation of (1 - k) / (1 + k).
    target, shortcut = columns([1000] * 4)
    rows = resample_to_correlation(target, shortcut, 0.6)
    assert list(np.bincount(2 * target[rows] + shortcut[rows])) == [1000, 250, 250, 1000]
    rows = resample_to_correlation(target, shortcut, -1)
    assert list(np.bincount(2 * target[rows] + shortcut[rows], minlength=4)) == [0, 1000, 1000, 0]


def test_rows_are_nested_for_one_seed_and_differ_between_seeds():
    target, shortcut = columns([300, 200, 50, 60])
    weak, strong = (set(resample_to_correlation(target, shortcut, r)) for r in (0.5, 0.8))
    assert strong < weak
    assert weak != set(resample_to_correlation(target, shortcut, 0.5, seed=1))


@pytest.mark.parametrize(
    ("target", "shortcut", "correlation", "message"),
    [
        ([0, 0, 1], [0, 1, 0], 0.5, "counts do not allow.* 0 rows with target and shortcut"),
        ([0, 1, -1], [0, 1, 0], 0.5, "target must be one column of 0 and 1"),
        ([0, 1], [0, np.nan], 0.5, "shortcut must be"),
        ([0, 1], ["F", "M"], 0.5, "shortcut must be"),
        ([0, 1], [0, 1, 1], 0.5, "2 rows and shortcut 3"),
        ([0, 1], [0, 1], 1.2, "between -1 and 1"),
        ([0, 1], [0, 1], np.nan, "between -1 and 1"),
    ],
)
def test_bad_input_is_named(target, shortcut, correlation, message):
    with pytest.raises(ValueError, match=message):
        resample_to_correlation(target, shortcut, correlation)


def test_folds_keep_patients_whole_and_test_each_row_once():
    patients = np.random.default_rng(0).permutation(
        np.repeat(np.arange(100), np.arange(100) % 4 + 1)
    )
    folds = patient_folds(patients)
    for fold in folds:
        assert [len(set(patients[rows])) for rows in fold] == [64, 16, 20]
        assert sorted(np.concatenate(fold)) == list(range(len(patients)))
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(patients)))
    with pytest.raises(ValueError, match="needs a patient"):
        patient_folds([1, 2, np.nan, 4, 5, 6])
