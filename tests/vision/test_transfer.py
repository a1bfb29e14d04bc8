import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ccm_lib.vision.transfer import learn_concepts

PATIENTS = np.arange(1600) // 2
HELD_OUT = np.arange(600, 800)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(1600, 60))
    source = (latent[:, 0] + rng.normal(0, 0.5, 1600) > 0.5).astype(float)
    return 5 + 3 * latent, source, latent[:, 1] > 0


def probe(columns, label):
    model = LogisticRegression().fit(columns[:1200], label[:1200])
    return roc_auc_score(label[1200:], model.decision_function(columns[1200:]))


def test_concepts_hold_the_source_and_little_else(problem):
    features, source, unrelated = problem
    model = learn_concepts(features, source, PATIENTS, held_out=HELD_OUT, n_concepts=8)
    concepts = model(features)
    assert concepts.shape == (1600, 8)
    assert roc_auc_score(source[1200:], model.predict_source(features[1200:])) > 0.9
    assert probe(concepts, source) > 0.9
    assert probe(concepts, unrelated) < 0.65 < 0.95 < probe(features, unrelated)


def test_held_out_patients_and_unlabelled_images_change_nothing(problem):
    features, source, _ = problem
    source[:50] = np.nan
    state = torch.get_rng_state()
    first = learn_concepts(features, source, PATIENTS, held_out=HELD_OUT, max_epochs=8)
    assert torch.get_rng_state().equal(state)
    changed = features.copy()
    changed[:50], changed[1200:], source[1200:] = 1e3, np.nan, 1 - source[1200:]
    second = learn_concepts(changed, source, PATIENTS, held_out=HELD_OUT, max_epochs=8)
    np.testing.assert_array_equal(first(features), second(features))


def test_a_network_that_learned_nothing_says_so(problem):
    features, source, _ = problem
    with pytest.warns(UserWarning, match="may not have learned the source"):
        learn_concepts(features[:, 1:], source, PATIENTS, held_out=HELD_OUT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": np.full(1600, -1.0)}, "uncertain"),
        ({"source": np.zeros(1600)}, "there are 0 and 600"),
        ({"source": np.zeros(5)}, "one row an image"),
        ({"held_out": np.arange(1200, 1600)}, "must name patients"),
    ],
)
def test_bad_input_is_named(problem, change, message):
    arguments = {"source": problem[1], "patients": PATIENTS, "held_out": HELD_OUT} | change
    with pytest.raises(ValueError, match=message):
        learn_concepts(problem[0], **arguments)
