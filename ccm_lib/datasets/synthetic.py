"""A generated problem with one known concept, one shortcut and one unknown concept."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit


def make_shortcut_data(
    n: int,
    *,
    a: float = 1.0,
    b: float = 1.0,
    noise: float = 0.5,
    rho: float = 0.0,
    task: Literal["regression", "classification"] = "regression",
    shifted: bool = False,
    shortcut_of: Literal["C", "U"] = "C",
    fidelity: float = 1.0,
    seed: int | np.random.Generator | None = 0,
) -> tuple[pd.DataFrame, pd.Series]:
    """Draw the paper's linear example, in which the shortcut copies a concept.

    The known concept C and the unknown concept U are standard normal, and the target depends
    on ``a * C + b * U`` alone. The shortcut S equals C until the data is shifted.

    Parameters
    ----------
    n : int
        Number of rows.
    a, b : float
        True weights of C and of U.
    noise : float
        Standard deviation of the noise added to a regression target.
    rho : float
        Correlation of C and U, in [-1, 1].
    task : {"regression", "classification"}
        For classification the target is 1 with probability ``expit(a * C + b * U)``, otherwise
        0, and ``noise`` has no effect.
    shifted : bool
        Draw S independently of everything else. With the same ``seed``, C, U and the target do
        not change, so the two tables are counterfactuals of each other, row by row.
    shortcut_of : {"C", "U"}
        The column that S copies. ``"U"`` breaks the assumption that S is redundant given C.
    fidelity : float
        Correlation of S with the column that it copies, in [-1, 1], unless ``shifted``.
    seed : int, Generator or None
        Source of randomness. Give a training set and a test set different seeds.

    Returns
    -------
    X : DataFrame with the columns ``C``, ``S`` and ``U``
    y : Series

    Examples
    --------
    >>> from ccm_lib.datasets.synthetic import make_shortcut_data
    >>> X, y = make_shortcut_data(100)
    >>> X["S"].equals(X["C"])
    True
    """
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}.")
    for name, value in (("rho", rho), ("fidelity", fidelity)):
        if not -1 <= value <= 1:
            raise ValueError(f"{name} is a correlation and must lie in [-1, 1], not {value}.")
    if not noise >= 0:
        raise ValueError(f"noise is a standard deviation and cannot be {noise}.")
    if task not in ("regression", "classification"):
        raise ValueError(f"task must be 'regression' or 'classification', not {task!r}.")
    if shortcut_of not in ("C", "U"):
        raise ValueError(f"shortcut_of must be 'C' or 'U', not {shortcut_of!r}.")

    rng = np.random.default_rng(seed)
    known, fresh, unrelated = rng.standard_normal((3, n))
    unknown = rho * known + np.sqrt(1 - rho**2) * fresh
    copied = known if shortcut_of == "C" else unknown
    shortcut = fidelity * copied + np.sqrt(1 - fidelity**2) * unrelated
    X = pd.DataFrame({"C": known, "S": unrelated if shifted else shortcut, "U": unknown})
    signal = a * known + b * unknown
    if task == "regression":
        return X, pd.Series(signal + noise * rng.standard_normal(n), name="Y")
    return X, pd.Series(rng.binomial(1, expit(signal)), name="Y")


def bottleneck_limit(
    *,
    a: float = 1.0,
    b: float = 1.0,
    rho: float = 0.0,
    task: Literal["regression", "classification"] = "regression",
) -> float:
    """The weight of C in a model that sees only C, given unlimited :func:`make_shortcut_data`.

    Under squared loss it is ``a + b * rho``. Under logistic loss it is the root ``g`` of
    ``E[C expit(g C)] = E[C expit(a C + b U)]``, found here by quadrature.
    """
    if task == "regression":
        return a + b * rho
    grid = np.linspace(-8, 8, 801)
    density = np.exp(-(grid**2) / 2)
    density /= density.sum()
    known, fresh = np.meshgrid(grid, grid, indexing="ij")
    chance = expit(a * known + b * (rho * known + np.sqrt(1 - rho**2) * fresh)) @ density
    bound = abs(a) + abs(b) + 1
    return float(brentq(lambda g: (density * grid) @ (expit(g * grid) - chance), -bound, bound))
