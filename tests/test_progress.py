import signal
import subprocess
import sys

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from ccm_lib import BoostedRESClassifier, EYEClassifier, EYEClassifierCV, Tuned

X = np.random.default_rng(0).normal(size=(400, 3))
Y = X.sum(axis=1) > 0


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (EYEClassifier([0]), "step 2: gap"),
        (EYEClassifierCV([0], n_alphas=4), "Fold 5 of 5: 100%"),
        (Tuned(DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=3), "Fold 3 of 3: 100%"),
        (BoostedRESClassifier([0]), "[10]"),
    ],
)
def test_progress_shows_only_when_asked_for(model, words, capsys):
    model.fit(X, Y)
    assert "".join(capsys.readouterr()) == ""
    model.set_params(progress=True).fit(X, Y)
    assert words in "".join(capsys.readouterr())


@pytest.mark.skipif(sys.platform == "win32", reason="Sends SIGINT")
def test_ctrl_c_stops_a_long_fit():
    code = (
        "import numpy as np, ccm_lib, signal; signal.signal(2, signal.default_int_handler); "
        "X = np.random.default_rng(0).normal(size=(3000, 300)); "
        "ccm_lib.EYEClassifier([0], alpha=1e-6, progress=True).fit(X, np.arange(3000) % 100)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as fit:
        next(line for line in fit.stderr if "step 3" in line)
        fit.send_signal(signal.SIGINT)
        rest = fit.stderr.read()
    assert "KeyboardInterrupt" in rest and "step 9" not in rest
