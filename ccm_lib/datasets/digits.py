"""Handwritten digits with display segments as concepts and hue as a shortcut. No download."""

import colorsys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import zoom
from sklearn import datasets

#: For each segment of a seven-segment display, the digits that light it.
SEGMENTS = {
    "top": "02356789",
    "upper right": "01234789",
    "lower left": "0268",
    "upper left": "045689",
    "middle": "2345689",
    "lower right": "013456789",
    "bottom": "0235689",
}


@dataclass(frozen=True)
class Digits:
    """scikit-learn's 1,797 digits.

    Attributes
    ----------
    images : float32 array of shape (n, 16, 16)
        Ink from 0 to 1.
    labels : integer array of shape (n,)
    split : array of shape (n,)
        ``"train"`` (55% of each digit), ``"validation"`` (15%) or ``"test"`` (30%).
    segments : DataFrame
        One row a digit and one column a segment: 1 if it is lit.
    """

    images: np.ndarray
    labels: np.ndarray
    split: np.ndarray
    segments: pd.DataFrame

    @property
    def concepts(self) -> pd.DataFrame:
        """The four known segments. They cannot tell 3 from 7, nor 0 from 8."""
        return self.segments.iloc[:, :4]


def load_digits(seed: int = 0) -> Digits:
    """The digits, enlarged to 16 pixels a side and split at random by ``seed``."""
    source = datasets.load_digits()
    images = zoom(source.images / 16, (1, 2, 2), order=1).astype(np.float32)
    draw = pd.Series(np.random.default_rng(seed).random(len(images)))
    rank = draw.groupby(source.target).rank(pct=True)
    split = np.select([rank <= 0.55, rank <= 0.7], ["train", "validation"], "test")
    lit = {name: [int(str(d) in digits) for d in range(10)] for name, digits in SEGMENTS.items()}
    return Digits(images, source.target, split, pd.DataFrame(lit).rename_axis("digit"))


def paint(images: np.ndarray, levels: ArrayLike | None = None, n_levels: int = 10) -> np.ndarray:
    """Colour each image's ink with one of ``n_levels`` hues, or white if ``levels`` is None.

    Returns
    -------
    float32 array of shape (n, 3, height, width)
    """
    hues = np.array([colorsys.hsv_to_rgb(k / n_levels, 1, 1) for k in range(n_levels)])
    colours = np.ones((len(images), 3)) if levels is None else hues[np.asarray(levels)]
    return (images[:, None] * colours[:, :, None, None]).astype(np.float32)
