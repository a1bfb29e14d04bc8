import numpy as np
import pandas as pd
import pytest

from ccm_lib.datasets.digits import load_digits, paint


def test_segments_are_those_of_a_display_and_the_concepts_confuse_two_pairs():
    digits = load_digits()
    assert digits.segments.sum(axis=1).tolist() == [6, 2, 5, 5, 4, 5, 6, 3, 7, 6]
    assert digits.concepts.index[digits.concepts.duplicated(keep=False)].tolist() == [0, 3, 7, 8]


def test_the_split_is_stratified_and_seeded():
    digits = load_digits(3)
    shares = pd.crosstab(digits.labels, digits.split, normalize="index")
    np.testing.assert_allclose(shares, [[0.3, 0.55, 0.15]] * 10, atol=0.01)
    assert np.array_equal(digits.split, load_digits(3).split)
    assert not np.array_equal(digits.split, load_digits(4).split)


def test_hue_changes_the_colour_and_not_the_shape():
    images = load_digits().images[[0] * 10]
    painted = paint(images, np.arange(10))
    assert painted.max(axis=1) == pytest.approx(images)
    assert len(np.unique(painted.sum(axis=(2, 3)), axis=0)) == 10
    assert paint(images).min(axis=1) == pytest.approx(images)
