import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from ccm_lib.predicted import ConceptModel


@pytest.mark.parametrize("seed", range(3))
def test_each_concept_equals_scikit_learn_on_its_annotated_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6)) * 10 + 3
    y = np.column_stack([X[:, 0] + 20 * rng.normal(size=200) > 0, 50 + X[:, 1] * 3])
    y[rng.random(y.shape) < 0.3] = np.nan
    got = ConceptModel(0.01, tol=1e-8).fit(X, y).transform(X)
    Z, (a, b) = scale(X), ~np.isnan(y).T
    logistic = LogisticRegression(C=1 / (0.01 * a.sum()), tol=1e-10).fit(Z[a], y[a, 0])
    np.testing.assert_allclose(got[:, 0], logistic.decision_function(Z), atol=1e-4)
    ridge = Ridge(0.01 * b.sum()).fit(Z[b], y[b, 1])
    np.testing.assert_allclose(got[:, 1], ridge.predict(Z), atol=1e-3)


def test_cross_fitting_does_not_remember_random_annotations():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 100)), rng.integers(2, size=(150, 1))
    assert roc_auc_score(y, ConceptModel().fit_transform(X, y)) > 0.95
    assert roc_auc_score(y, ConceptModel(cv=5).fit_transform(X, y)) < 0.65
    X, y, patients = np.tile(X, (2, 1)), np.tile(y, (2, 1)), np.tile(np.arange(150), 2)
    assert roc_auc_score(y, ConceptModel(cv=5).fit_transform(X, y)) > 0.8
    assert roc_auc_score(y, ConceptModel(cv=5).fit_transform(X, y, groups=patients)) < 0.65


def test_constant_columns_stay_finite_and_a_blank_one_is_named():
    X = np.column_stack([np.ones(30), np.arange(30)])
    y = pd.DataFrame({"always": 1.0, "age": 40.0, "wing": np.arange(30) > 14})
    concepts = ConceptModel().fit_transform(X, y)
    assert np.isfinite(concepts).all() and concepts[:, 1] == pytest.approx(40)
    with pytest.raises(ValueError, match="'beak'"):
        ConceptModel().fit(X, y.assign(beak=np.nan))


def test_a_concept_with_one_answer_is_constant_and_leaves_the_others_alone():
    X = np.random.default_rng(0).normal(size=(15, 40))
    notes = np.c_[X[:, 0] > 0, np.zeros(15), np.where(X[:, 1] > 0, 1, np.nan)]
    model = ConceptModel(0.01, cv=5)
    for concepts in (model.fit_transform(X, notes), model.transform(X + 1)):
        np.testing.assert_array_equal(concepts[:, 1:], [[-10, 10]] * 15)
    np.testing.assert_allclose(model.coef_[:1], ConceptModel(0.01).fit(X, notes[:, :1]).coef_)
