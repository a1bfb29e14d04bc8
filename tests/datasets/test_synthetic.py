"""The generated problem, against regressions by statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm

from ccm_lib.datasets.synthetic import bottleneck_limit, make_shortcut_data


@pytest.mark.parametrize(("task", "model"), [("regression", sm.OLS), ("classification", sm.Logit)])
def test_true_weights_are_recovered_once_the_shortcut_is_broken(task, model):
    X, y = make_shortcut_data(20_000, a=2, b=-1, rho=0.5, task=task, shifted=True)
    fit = model(y, X).fit()
    assert (np.abs(fit.params - [2, 0, -1]) < 4 * fit.bse).all()


@pytest.mark.parametrize(("rho", "fidelity"), [(0, 1), (0.6, 0.9), (-0.8, -1), (1, 0)])
def test_covariance(rho, fidelity):
    X, y = make_shortcut_data(50_000, rho=rho, fidelity=fidelity, noise=2)
    expected = [[1, fidelity, rho], [fidelity, 1, rho * fidelity], [rho, rho * fidelity, 1]]
    np.testing.assert_allclose(X.cov(), expected, atol=0.03)
    assert (y - X["C"] - X["U"]).std() == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("source", ["C", "U"])
def test_a_shift_changes_only_the_shortcut(task, source):
    X, y = make_shortcut_data(2000, task=task, shortcut_of=source, seed=3)
    X_shifted, y_shifted = make_shortcut_data(2000, task=task, shifted=True, seed=3)
    assert X["S"].equals(X[source])
    assert X[["C", "U"]].equals(X_shifted[["C", "U"]]) and y.equals(y_shifted)
    assert abs(X_shifted["S"].corr(X[source])) < 0.1


@pytest.mark.parametrize(
    "bad",
    [
        {"n": 0},
        {"rho": 2},
        {"fidelity": np.nan},
        {"noise": -1},
        {"task": "x"},
        {"shortcut_of": "Y"},
    ],
)
def test_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        make_shortcut_data(**{"n": 10, **bad})


@pytest.mark.parametrize(("task", "model"), [("regression", sm.OLS), ("classification", sm.Logit)])
@pytest.mark.parametrize(("a", "b", "rho"), [(2, 2, 0), (1, -3, 0.6), (1.5, 0, 0.3)])
def test_bottleneck_limit_is_what_a_large_sample_gives(task, model, a, b, rho):
    X, y = make_shortcut_data(50_000, a=a, b=b, rho=rho, task=task)
    fit = model(y, X[["C"]]).fit()
    assert abs(fit.params["C"] - bottleneck_limit(a=a, b=b, rho=rho, task=task)) < 4 * fit.bse["C"]
