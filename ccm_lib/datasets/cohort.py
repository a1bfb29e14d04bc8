"""A generated hospital cohort with a planted shortcut, as an example for the audit."""

import numpy as np
import pandas as pd
from scipy.special import expit

CONCEPTS = ("age", "gcs", "lactate", "admission")


def make_cohort(
    n_stays: int = 3000, *, shortcut: bool = True, shifted: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Generate hospital stays, one a row. No real patient is in it.

    Death depends on the known risk factors in ``CONCEPTS`` and on two further measurements,
    ``creatinine`` and ``albumin``. ``heart_rate`` is moderately correlated with lactate but has
    no effect, and neither have ``sodium``, ``sex`` and ``ward``. Some patients have several stays.

    Parameters
    ----------
    n_stays
        Number of rows.
    shortcut
        Whether to add ``alert_score``, which the hospital computes from the known risk factors.
    shifted
        Whether this is another hospital, where ``alert_score`` has the same distribution but says
        nothing about the patient. With the same seed, no other column changes.
    seed
        Seed of the random numbers.

    Examples
    --------
    >>> from ccm_lib.datasets.cohort import make_cohort
    >>> make_cohort(100).shape
    (100, 13)
    """
    rng = np.random.default_rng(seed)
    patient = rng.integers(2 * n_stays, size=n_stays)
    age = np.clip(rng.normal(64, 15, 2 * n_stays), 18, 99).round()[patient]
    sex = rng.choice(["F", "M"], 2 * n_stays)[patient]
    gcs = 15 - rng.binomial(12, rng.beta(1, 3, n_stays))
    lactate = rng.gamma(4, 0.55, n_stays).round(1)
    admission = rng.choice(["Elective", "Emergency", "Transfer"], n_stays, p=[0.3, 0.55, 0.15])
    kidney, nutrition, pulse = rng.normal(size=(3, n_stays))
    known = (
        0.045 * (age - 64)
        - 0.3 * (gcs - 12)
        + 0.6 * (lactate - 2.2)
        + 0.7 * (admission != "Elective")
    )
    died = rng.random(n_stays) < expit(known + 0.8 * kidney - 0.7 * nutrition - 2.4)
    cohort = pd.DataFrame(
        {
            "patient_id": [f"{seed:02d}{number:06d}" for number in patient],
            "age": age.astype(int),
            "sex": sex,
            "admission": admission,
            "gcs": gcs,
            "lactate": lactate,
            "creatinine": np.exp(0.3 * kidney).round(2),
            "albumin": np.where(rng.random(n_stays) < 0.1, np.nan, (3.4 + nutrition / 2).round(1)),
            "heart_rate": (88 + 7 * (lactate - 2.2) + 13 * pulse).round().astype(int),
            "sodium": rng.normal(139, 4, n_stays).round().astype(int),
            "ward": rng.choice(["Cardiac", "Medical", "Surgical"], n_stays),
        }
    )
    if shortcut:
        score = (50 + 10 * known).round()
        cohort["alert_score"] = (rng.permutation(score) if shifted else score).astype(int)
    return cohort.assign(died=np.where(died, "Yes", "No"))
