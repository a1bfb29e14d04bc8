"""Runs, records and their tables, without a kernel."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccm_lib.publish import Run, chapter_table, records
from ccm_lib.publish.running import record_folder, write_record
from ccm_lib.publish.tables import read_table, write_table


def results(*values, method="CBM"):
    columns = dict(method=method, test_set="clean", metric="auroc", value=values, low=0.0, high=1.0)
    return pd.DataFrame(columns)


def record(scratch, parameters, value, name="default"):
    run = Run("toy", parameters)
    run.describe(data="Toy data", size="9 rows", n_concepts=np.int64(3))
    run.save("results", results(value))
    (run.out_dir / "patients.csv").touch()
    write_record(run.out_dir, scratch.project.results / "toy" / name)
    return scratch.project.results / "toy" / name


def test_only_equal_parameters_replay(scratch, capsys):
    folder = record(scratch, {"grid": np.array([1.0, 0.5]), "seed": 0}, 0.7)
    assert {path.name for path in folder.iterdir()} == {"run.json", "results.csv"}

    replay = Run("toy", {"seed": 0, "grid": (1, 0.5)}, recompute="false")
    assert not replay.live
    assert replay.table()["value"].tolist() == [0.7]
    assert replay.manifest.details == {"n_concepts": 3}
    assert "Recorded run" in (notice := capsys.readouterr().err)
    assert "Toy data, 9 rows" in notice
    with pytest.raises(ValueError, match="if run.live"):
        replay.save("results", results(0.1))

    other = Run("toy", {"seed": 1, "grid": [1, 0.5]}, recompute=False, cost="an hour")
    assert other.live
    assert "an hour" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no table 'results'"):
        other.table()
    other.save("results", results(0.1))
    assert replay.table()["value"].tolist() == [0.7]
    assert Run("toy", {"seed": 0, "grid": [1, 0.5]}, recompute=True).live
    assert Run("toy", {"seed": 0, "grid": [1, 0.5]}).live


def test_a_record_says_how_it_was_made(scratch):
    stored = json.loads((record(scratch, {}, 0.7) / "run.json").read_text(encoding="utf-8"))
    assert stored["format_version"] == 1
    assert stored["versions"]["numpy"] == np.__version__
    assert "cores" in stored["hardware"]
    assert scratch.root.parent.name not in json.dumps(stored)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 2}', "format version 2"), ("{", "damaged"), ("[]", "damaged")],
)
def test_an_unreadable_record_is_refused(scratch, text, message):
    (record(scratch, {}, 0.7) / "run.json").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        Run("toy", {}, recompute=False)


def test_chapter_table_prefers_this_build_then_the_default_preset(scratch, monkeypatch, tmp_path):
    scratch.chapter("toy", 'preset = "book"')
    quick = record(scratch, {"preset": "quick"}, 0.1, "quick")
    with pytest.raises(FileNotFoundError, match="ccm run toy --record"):
        chapter_table("toy")
    record(scratch, {"preset": "book"}, 0.2, "book")
    assert chapter_table("toy")["value"].item() == 0.2
    records.copy_run(quick, tmp_path / "build" / "toy")
    monkeypatch.setenv("_CCM_BUILD", str(tmp_path / "build"))
    assert chapter_table("toy")["value"].item() == 0.1


def test_other_settings_never_replace_the_books_record(scratch):
    chapter = scratch.chapter("toy", 'preset = "book"\nseed = 0\nrecompute = False')

    def name(given="", **values):
        return record_folder(scratch.project, chapter, values, given).name

    assert name(seed=0, recompute=True) == "book"
    assert name(preset="quick") == "quick"
    assert name(seed=1).startswith("book-seed_1-")
    assert name("mine", seed=1) == "mine"


def test_results_must_be_tidy(scratch):
    with pytest.raises(ValueError, match="lack the columns .'low'"):
        Run("toy", {}).save("results", results(0.5).drop(columns="low"))


def test_comparison_with_a_record():
    recorded = results(0.5, np.nan)
    assert records.compare(results(0.51, np.nan), recorded, 0.02) == pytest.approx(0.01)
    for new, message in [
        (results(0.53, np.nan), "1 of 2 values"),
        (results(np.nan, np.nan), "1 of 2 values"),
        (results(0.5, 0.5), "1 of 2 values"),
        (results(0.5), "1 rows"),
        (results(0.5, np.nan, method="CCM EYE"), "method column"),
    ]:
        with pytest.raises(ValueError, match=message):
            records.compare(new, recorded, 0.02)


def test_tables_keep_their_types_and_formulas_stay_text(tmp_path):
    table = pd.DataFrame(
        {
            "=name": ["=1+1", "NA", "007", "@x", "-0.5", None],
            "count": pd.array([1, 2, 3, 4, 5, None], dtype="Int64"),
            "kept": [True, False] * 3,
            "value": [-0.1, 1 / 3, 1e-300, np.inf, 0.0, np.nan],
        }
    )
    types = write_table(table, tmp_path / "t.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv", types), table, check_exact=True)
    with (tmp_path / "t.csv").open(encoding="utf-8") as file:
        first = [row[0] for row in csv.reader(file)]
    assert first == ["'=name", "'=1+1", "NA", "007", "'@x", "-0.5", ""]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("a1é='+-@,\" \t\n\r", min_size=1), min_size=1))
def test_any_text_reads_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    types = write_table(pd.DataFrame({"text": texts}), path)
    assert read_table(path, types)["text"].tolist() == texts
