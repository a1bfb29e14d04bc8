"""BIAS, the paper's way of planting a shortcut (appendix A.3)."""

import numpy as np
from numpy.typing import ArrayLike

#: The paper's largest σ, 0.1, in pixel units: its authors add noise after dividing pixels by 2.
MAX_SIGMA = 0.2


def bias_levels(
    classes: ArrayLike, *, strength: float = 1.0, n_levels: int = 10, seed: int = 0
) -> np.ndarray:
    """Each image's level of the shortcut, from 0 to ``n_levels - 1``.

    With probability ``strength`` the level is the image's class modulo ``n_levels``; otherwise it
    is drawn uniformly. One seed makes the same draws at every strength, so an image has only two
    possible levels, and a sweep over strength needs only two versions of it.

    Parameters
    ----------
    classes : integer array of shape (n,)
        An oracle CBM's predictions, which keeps A2, or the true labels, which breaks it.
    strength : float
        The paper's T, from 0 (no shortcut) to 1.
    n_levels : int
    seed : int
    """
    classes = np.asarray(classes)
    if not 0 <= strength <= 1:
        raise ValueError(f"strength is a probability, from 0 to 1, not {strength}.")
    if n_levels < 1:
        raise ValueError(f"n_levels must be at least 1, not {n_levels}.")
    if classes.ndim != 1 or not np.issubdtype(classes.dtype, np.integer):
        raise ValueError("classes must be a one-dimensional array of integers.")
    # A stream of its own: the same seed also draws the splits.
    coin, die = np.random.default_rng([seed, 1]).random((len(classes), 2)).T
    return np.where(coin < strength, classes % n_levels, (die * n_levels).astype(int))


def noise_sigma(levels: ArrayLike, n_levels: int = 10, max_sigma: float = MAX_SIGMA) -> np.ndarray:
    """The standard deviation of each level's noise: evenly spaced from 0 to ``max_sigma``."""
    return np.linspace(0, max_sigma, n_levels)[np.asarray(levels)]
