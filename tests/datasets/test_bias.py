import numpy as np
import pytest

from ccm_lib.datasets.bias import bias_levels, noise_sigma

CLASSES = np.random.default_rng(0).integers(200, size=20_000)


@pytest.mark.parametrize("n_levels", [5, 10, 30])
@pytest.mark.parametrize("strength", [0, 0.3, 0.9, 1])
def test_the_level_follows_the_class_as_often_as_the_appendix_says(strength, n_levels):
    levels = bias_levels(CLASSES, strength=strength, n_levels=n_levels)
    expected = strength + (1 - strength) / n_levels
    assert np.mean(levels == CLASSES % n_levels) == pytest.approx(expected, abs=0.01)
    assert set(levels) == set(range(n_levels))


def test_every_strength_draws_from_the_same_two_versions():
    middle, random = bias_levels(CLASSES, strength=0.5), bias_levels(CLASSES, strength=0)
    assert np.all((middle == random) | (middle == CLASSES % 10))
    assert not np.array_equal(random, bias_levels(CLASSES, strength=0, seed=1))


def test_noise_runs_evenly_from_none_to_the_maximum():
    assert noise_sigma([0, 1, 4], n_levels=5) == pytest.approx([0, 0.05, 0.2])


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="strength"):
        bias_levels(CLASSES, strength=90)
    with pytest.raises(ValueError, match="n_levels"):
        bias_levels(CLASSES, n_levels=0)
    with pytest.raises(ValueError, match="integers"):
        bias_levels([0.2, 0.7])
