"""The paper's five methods, defined once."""

from typing import Any

from numpy.typing import ArrayLike

from ccm_lib import linear
from ccm_lib._core.base import RIDGES
from ccm_lib._core.concepts import Concepts
from ccm_lib.selection import Tuned, _check_rule

_KINDS = {"classification": "Classifier", "regression": "Regressor"}


def paper_methods(
    concepts: Concepts,
    *,
    task: str = "classification",
    inputs: Concepts | None = None,
    features: Concepts | None = None,
    rule: str = "best",
    ridges: ArrayLike | None = None,
    residual_ridges: ArrayLike | None = None,
    eye_alphas: ArrayLike | None = None,
    standardize: bool = True,
    tol: float = 1e-6,
    **tuning: Any,
) -> dict[str, Tuned]:
    """The five methods of Wang et al. as unfitted estimators, all tuned on the same rows.

    ============= ========================================================
    ``STD(X)``    a ridge on the inputs
    ``STD(C, X)`` a ridge on the concepts and the features, side by side
    ``CBM``       a ridge on the concepts
    ``CCM RES``   a frozen CBM, plus a ridge on the inputs
    ``CCM EYE``   the columns of STD(C, X), under the EYE penalty
    ============= ========================================================

    Parameters
    ----------
    concepts : names, patterns, positions, boolean mask or callable
    task : {"classification", "regression"}
    inputs : as ``concepts``, optional
        The paper's X. By default it is every column, the concepts among them, as suits a table.
        For images, name the backbone's features.
    features : as ``concepts``, optional
        What EYE and STD(C, X) set beside the concepts; by default, the inputs.
    rule : {"best", "1se", "margin", "paper"}
        How the two CCMs choose a strength. The three baselines take their best score.
    ridges, residual_ridges, eye_alphas : list of float, optional
        The strengths to try for the baselines, for RES's second stage (by default ``ridges``) and
        for EYE, in place of :class:`~ccm_lib.Tuned`'s default grids.
    standardize, tol
        As for :class:`~ccm_lib.EYEClassifier`.
    **tuning
        Further arguments of :class:`~ccm_lib.Tuned`, such as ``cv``, ``scoring`` and ``margin``.

    Examples
    --------
    >>> from ccm_lib.experiment import paper_methods
    >>> list(paper_methods(["age", "gcs"]))
    ['STD(X)', 'STD(C, X)', 'CBM', 'CCM RES', 'CCM EYE']
    """
    if task not in _KINDS:
        raise ValueError(f"task must be one of {list(_KINDS)}, not {task!r}.")
    _check_rule(rule)
    features = inputs if features is None else features
    ridges = RIDGES if ridges is None else ridges
    ridge, eye = {"alpha": ridges}, None if eye_alphas is None else {"alpha": eye_alphas}
    stages = {
        "concept_alpha": ridges,
        "alpha": ridges if residual_ridges is None else residual_ridges,
    }

    def tuned(method: str, known: Concepts, grid: Any, choice: Any = None, **columns: Any) -> Tuned:
        kind = getattr(linear, method + _KINDS[task])
        model = kind(known, standardize=standardize, tol=tol, **columns)
        return Tuned(model, grid, **tuning | (choice or {}))

    ccm = {"rule": rule, "standard": tuned("STD", [], ridge, inputs=inputs)}
    return {
        "STD(X)": tuned("STD", [], ridge, inputs=inputs),
        "STD(C, X)": tuned("STD", concepts, ridge, inputs=features),
        "CBM": tuned("CBM", concepts, ridge),
        "CCM RES": tuned("RES", concepts, stages, ccm, inputs=inputs),
        "CCM EYE": tuned("EYE", concepts, eye, ccm, inputs=features),
    }
