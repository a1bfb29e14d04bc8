"""A generated folder in the official layout of MIMIC-CXR-JPG."""

import numpy as np
import pandas as pd
from PIL import Image

MIMIC_FINDINGS = [
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Enlarged Cardiomediastinum",
    "Fracture",
    "Lung Lesion",
    "Lung Opacity",
    "No Finding",
    "Pleural Effusion",
    "Pleural Other",
    "Pneumonia",
    "Pneumothorax",
    "Support Devices",
]


def write_mimic(folder, n_studies=30, n_images=40, n_files=None, seed=0):
    """Write the three tables and the first ``n_files`` images; return one row of truth an image.

    Cardiomegaly brightens the top of an image, edema its middle and male sex its bottom.
    """
    rng = np.random.default_rng(seed)
    subjects = 10_000_032 + 131 * np.arange(n_studies * 2 // 3)
    patients = pd.DataFrame(
        {"subject_id": subjects, "gender": rng.choice(["F", "M"], len(subjects))}
    )
    studies = pd.DataFrame(
        {
            "subject_id": np.resize(subjects, n_studies),
            "study_id": 50_000_014 + np.arange(n_studies),
        }
    )
    for name in MIMIC_FINDINGS:
        studies[name] = rng.choice([1, 0, -1, np.nan], n_studies, p=[0.4, 0.5, 0.05, 0.05])
    follows = rng.random(n_studies) < 0.4
    studies.loc[follows, "Edema"] = studies.loc[follows, "Cardiomegaly"]
    truth = studies.iloc[np.arange(n_images) % n_studies].merge(patients, on="subject_id")
    truth["dicom_id"] = [f"{row:08x}-bb2ba03d-8a93fa4e-4f1f0c33-a3c9d1e7" for row in truth.index]
    truth["ViewPosition"] = rng.choice(
        ["PA", "AP", "LATERAL", ""], n_images, p=[0.5, 0.4, 0.07, 0.03]
    )
    metadata = truth[["dicom_id", "subject_id", "study_id"]].assign(
        PerformedProcedureStepDescription="CHEST (PA AND LAT)",
        ViewPosition=truth["ViewPosition"],
        Rows=3056,
        Columns=2544,
        StudyDate=21800506,
        StudyTime=213014.531,
        ProcedureCodeSequence_CodeMeaning="CHEST (PA AND LAT)",
        ViewCodeSequence_CodeMeaning="postero-anterior",
        PatientOrientationCodeSequence_CodeMeaning="Erect",
    )
    patients = patients.assign(
        anchor_age=52, anchor_year=2180, anchor_year_group="2014 - 2016", dod=""
    )
    (folder / "hosp").mkdir(parents=True)
    studies.to_csv(folder / "mimic-cxr-2.0.0-chexpert.csv.gz", index=False)
    metadata.to_csv(folder / "mimic-cxr-2.0.0-metadata.csv.gz", index=False)
    patients.to_csv(folder / "hosp" / "patients.csv.gz", index=False)
    for row in truth[:n_files].itertuples():
        bands = [row.Cardiomegaly == 1, row.Edema == 1, row.gender == "M"] + rng.normal(0, 0.4, 3)
        pixels = 90 + 50 * np.repeat(bands, 8)[:, None] + rng.normal(0, 5, (24, 24))
        subject = f"p{row.subject_id}"
        path = folder / "files" / subject[:3] / subject / f"s{row.study_id}" / f"{row.dicom_id}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return truth
