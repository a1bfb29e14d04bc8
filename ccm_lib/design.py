"""The standardised columns that the solver works on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Rows are handled in blocks of about this many entries, so that no step copies the whole table
# or widens all of a float32 table to float64.
_BLOCK = 2**18


class Design:
    """One centred and scaled copy of ``X``, in its own precision, with float64 products.

    Parameters
    ----------
    X : array of shape (rows, columns)
    weight : array of shape (rows,)
        Sums to 1. Means and variances are taken under it.
    standardize : bool
        Scale each column to unit variance. A constant column becomes zeros either way.
    """

    def __init__(self, X: Array, weight: Array, standardize: bool = True) -> None:
        self.X = np.empty(X.shape, dtype=np.float32 if X.dtype == np.float32 else np.float64)
        spans = self._spans(X.shape[1])
        # Measuring from the first row makes a constant column exactly zero.
        self.mean = X[0] + sum(weight[s] @ np.subtract(X[s], X[0], dtype=float) for s in spans)
        variance = np.zeros(X.shape[1])
        for span in spans:
            self.X[span] = centred = X[span] - self.mean
            variance += weight[span] @ np.square(centred, out=centred)
        spread = np.sqrt(variance)
        self.constant = spread <= 8 * np.finfo(float).eps * np.abs(self.mean)
        self.scale = np.where(self.constant | (not standardize), 1.0, spread)
        self.X *= np.where(self.constant, 0.0, 1 / self.scale)

    def _spans(self, width: int) -> list[slice]:
        height = max(_BLOCK // max(width, 1), 256)
        return [slice(start, start + height) for start in range(0, len(self.X), height)]

    def blocks(self, columns: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield ``(rows, X[rows, columns])`` in float64; ``columns`` are sorted positions."""
        if columns is None or len(columns) == self.X.shape[1]:
            for rows in self._spans(self.X.shape[1]):
                yield rows, self.X[rows].astype(float, copy=False)
        else:
            for rows in self._spans(len(columns)):
                yield rows, self.X[rows].take(columns, axis=1).astype(float, copy=False)

    def scores(self, weights: Array) -> Array:
        """``X @ weights.T``, skipping unused columns when they are most of them."""
        used = np.flatnonzero(weights.any(axis=0))
        if 8 * len(used) > weights.shape[1]:
            return np.concatenate([block @ weights.T for _, block in self.blocks()])
        return np.concatenate([block @ weights[:, used].T for _, block in self.blocks(used)])

    def correlate(self, residual: Array) -> Array:
        """``residual.T @ X``."""
        total = np.zeros((residual.shape[1], self.X.shape[1]))
        for rows, block in self.blocks():
            total += residual[rows].T @ block
        return total

    def copies_of(self, originals: Array) -> Array:
        """Mask of the other columns that equal one of ``originals`` (a mask), up to sign."""
        probe = np.random.default_rng(0).standard_normal((len(self.X), 1))
        signature = np.abs(self.correlate(probe)[0])
        copies = np.zeros(len(signature), dtype=bool)
        for i in np.flatnonzero(originals & ~self.constant):
            for j in np.flatnonzero(~originals & np.isclose(signature, signature[i], 1e-6, 0)):
                a, b = self.X[:, i], self.X[:, j]
                copies[j] |= min(np.abs(a - b).max(), np.abs(a + b).max()) <= 1e-9 * np.abs(a).max()
        return copies

    def to_user_units(self, weights: Array, intercept: Array) -> tuple[Array, Array]:
        """The same linear model, for the columns as they were given."""
        coef = np.where(self.constant, 0.0, weights / self.scale)
        return coef, intercept - coef @ self.mean
