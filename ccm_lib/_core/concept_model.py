"""A linear concept model: from a row's features to its annotations."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)


class ConceptModel(TransformerMixin, BaseEstimator):
    """Predict each concept from features, by ridge-penalised regression.

    A column of zeros and ones gets a logistic regression, and is returned as logits. Any other gets
    least squares, and is returned in its own units. A blank (NaN) annotation leaves that row out
    of that concept's loss only. A concept that was only ever 0, or 1, gets a logit of -10, or 10.

    Parameters
    ----------
    alpha : float or list of float
        Multiplies ``½‖w‖²``, on standardised features, beside each concept's mean loss. Given
        several, it weakens the ridge until the loss on held-out folds stops falling.
    cv : int, optional
        With this many folds, :meth:`fit_transform` is cross-fitted: each row's concepts come from a
        model that did not see its annotations, so they are as uncertain as a new row's.
    tol : float
        The largest entry of the preconditioned gradient at which to stop.
    random_state : int
        Shuffles the folds.

    Attributes
    ----------
    alpha_ : float
    coef_ : array of shape (n_concepts, n_features)
    intercept_ : array of shape (n_concepts,)
    binary_ : boolean array of shape (n_concepts,)
        Which concepts are returned as logits.
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 1e-3,
        *,
        cv: int | None = None,
        tol: float = 1e-4,
        random_state: int = 0,
    ) -> None:
        self.alpha = alpha
        self.cv = cv
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to features ``X`` and annotations ``y`` of shape (n_rows, n_concepts)."""
        alphas = np.unique(self.alpha)[::-1]
        if not (len(alphas) and (alphas > 0).all()):
            raise ValueError(f"alpha must be above 0, not {self.alpha}.")
        features = validate_data(self, X, dtype=np.float64)
        annotations = check_array(y, dtype=np.float64, ensure_all_finite="allow-nan")
        check_consistent_length(features, annotations)
        blank = np.isnan(annotations)
        if blank.all(axis=0).any():
            names = np.asarray(getattr(y, "columns", range(blank.shape[1])))[blank.all(axis=0)]
            raise ValueError(f"No row is annotated for the concepts {names.tolist()}.")
        self.binary_ = (np.isin(annotations, [0, 1]) | blank).all(axis=0)
        self.alpha_, least = float(alphas[0]), np.inf
        for alpha in alphas if len(alphas) > 1 else ():
            scores = self._cross_fit(features, annotations, groups, alpha)
            spread = np.nanstd(annotations, axis=0)
            squared = ((scores - annotations) / np.where(spread > 0, spread, np.inf)) ** 2 / 2
            losses = np.where(self.binary_, np.logaddexp(0, scores) - annotations * scores, squared)
            if (loss := np.nanmean(losses, axis=0).sum()) > least and alpha < 1:
                break
            if loss < least:
                self.alpha_, least = float(alpha), loss
        return self._fit(features, annotations, self.alpha_)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The concepts of each row of features."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_

    def fit_transform(
        self, X: ArrayLike, y: Any = None, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return the rows' concepts: cross-fitted if ``cv`` is set, each group whole."""
        self.fit(X, y, groups)
        if self.cv is None:
            return self.transform(X)
        features, annotations = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
        return self._cross_fit(features, annotations, groups, self.alpha_)

    def _cross_fit(
        self, features: np.ndarray, annotations: np.ndarray, groups: Any, alpha: float
    ) -> np.ndarray:
        concepts, n_folds = np.empty(annotations.shape), self.cv or 5
        if (n_units := len(features if groups is None else np.unique(groups))) < n_folds:
            raise ValueError(
                f"{n_folds} folds need as many annotated rows or groups, and there are {n_units}."
            )
        splitter = KFold if groups is None else GroupKFold
        folds = splitter(n_folds, shuffle=True, random_state=self.random_state)
        for seen, held in folds.split(features, groups=groups):
            part = clone(self)
            part.binary_ = self.binary_
            part._fit(features[seen], annotations[seen], alpha)
            concepts[held] = part.transform(features[held])
        return concepts

    def _fit(self, features: np.ndarray, annotations: np.ndarray, alpha: float) -> Self:
        known = ~np.isnan(annotations)
        share = known / np.maximum(known.sum(axis=0), 1)
        targets = np.where(known, annotations, 0)
        centre = np.where(self.binary_, 0, (share * targets).sum(axis=0))
        spread = np.sqrt((share * (targets - centre) ** 2).sum(axis=0))
        spread[self.binary_ | (spread == 0)] = 1
        targets = (targets - centre) / spread
        # One answer alone has no best logit. Descent would leave weights that are only its errors.
        ones = targets.sum(axis=0)
        settled = self.binary_ & known.any(axis=0) & ((ones == 0) | (ones == known.sum(axis=0)))
        share[:, settled], centre[settled] = 0, np.where(ones[settled] > 0, 10, -10)

        # In this basis the Hessian is near the identity, which saves most of L-BFGS's steps.
        scaler = StandardScaler().fit(features)
        scaled = scaler.transform(features)
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        lengths = 1 / np.sqrt(0.05 * np.maximum(variances, 0) + alpha)
        design = np.column_stack([scaled @ (axes * lengths), np.full(len(scaled), 4.0)])
        ridge = alpha * np.append(lengths**2, 0)[:, None]
        numeric = ~self.binary_

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(design.shape[1], -1)
            scores = design @ weights
            losses = np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0)
            means = expit(scores)
            losses[:, numeric], means[:, numeric] = scores[:, numeric] ** 2 / 2, scores[:, numeric]
            value = np.vdot(share, losses - targets * scores) + (ridge * weights**2).sum() / 2
            return value, (design.T @ (share * (means - targets)) + ridge * weights).ravel()

        start = np.zeros(design.shape[1] * targets.shape[1])
        options = {"gtol": self.tol, "ftol": 0, "maxiter": 2000}
        result = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        if result.status == 1:
            warnings.warn("The concept model did not converge.", ConvergenceWarning, stacklevel=3)
        weights = result.x.reshape(design.shape[1], -1) * spread
        self.coef_ = ((axes * lengths) @ weights[:-1]).T / scaler.scale_
        self.intercept_ = 4 * weights[-1] + centre - self.coef_ @ scaler.mean_
        return self
