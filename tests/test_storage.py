"""Model files and pickles."""

import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from model_examples import PEOPLE, model_of, rising, steps, trial
from polars.testing import assert_frame_equal

from polarhazard import limits
from polarhazard.errors import StorageError
from polarhazard.model import load


@pytest.fixture
def saved(tmp_path):
    trial().save(tmp_path / "trial.ph")
    return tmp_path / "trial.ph"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(entries["model.json"])
    change(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, content)


def test_a_round_trip_changes_nothing(tmp_path):
    members = pl.DataFrame(
        {
            "family": ["Tensor", "Cox"],
            "covariates": [["dose", "âge"], []],
            "direction": pl.Series([None, [0.1, 1 / 3]], dtype=pl.List(pl.Float64)),
            "risk": [float("nan"), -float("inf")],
            "weight": [0.25, 0.75],
        }
    )
    model = replace(trial(), members=members, directions=members.clear())
    model.save(tmp_path / "model")
    copy = load(tmp_path / "model")
    assert (copy.schema, copy.encoder, copy.coefficients) == (model.schema, model.encoder, None)
    assert_frame_equal(copy.members, members, check_exact=True)
    assert_frame_equal(copy.directions, members.clear())
    assert_frame_equal(copy.survival(PEOPLE, 3), model.survival(PEOPLE, 3), check_exact=True)
    copy.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


def test_a_model_without_covariates_loads(tmp_path):
    model_of([steps([0, 10], [0.1])], covariates=()).save(tmp_path / "model")
    assert load(tmp_path / "model").hazard(PEOPLE, 1)["hazard"].to_list() == [0.1] * 3


def test_shared_components_stay_shared(tmp_path):
    model = model_of([[rising()] * 2])
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        first, second = copy.intensities[0].components
        assert first is second


def test_pickles_leave_caches_out():
    model = model_of([steps(np.linspace(0, 10, 200), np.ones(199))])
    size = len(pickle.dumps(model))
    expected = model.restricted_mean(PEOPLE, 3), model.survival(PEOPLE, 3)
    assert len(pickle.dumps(model)) == size
    assert_frame_equal(pickle.loads(pickle.dumps(model)).survival(PEOPLE, 3), expected[1])


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved):
    before = saved.read_bytes()
    with pytest.raises(StorageError, match="function"):
        model_of([lambda t, x: 1.0]).save(saved)
    (saved.parent / "folder").mkdir()
    for path in (saved.parent / "folder", saved.parent / "absent" / "model", saved / "model"):
        with pytest.raises(StorageError, match="Cannot write"):
            trial().save(path)
    assert saved.read_bytes() == before
    assert sorted(path.name for path in saved.parent.iterdir()) == ["folder", "trial.ph"]


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, lambda document: document.update(format=99))
    with pytest.raises(StorageError, match=r"format 99.*Upgrade"):
        load(saved)


def test_only_the_listed_classes_are_built(saved):
    stranger = {"class": "builtins.dict", "fields": {}}
    rewrite(saved, lambda document: document["objects"].append(stranger))
    with pytest.raises(StorageError, match=r"builtins\.dict"):
        load(saved)


def test_missing_files_and_pickles_are_refused(tmp_path):
    with pytest.raises(StorageError, match="no file"):
        load(tmp_path / "model")
    (tmp_path / "model").write_bytes(pickle.dumps(trial()))
    with pytest.raises(StorageError, match="not a model file"):
        load(tmp_path / "model")


def test_the_size_limit_counts_decompressed_bytes(saved, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FILE_BYTES", saved.stat().st_size + 1)
    for call in (load, trial().save):
        with pytest.raises(StorageError, match="limit"):
            call(saved)


def test_a_truncated_file_is_refused(saved):
    content = saved.read_bytes()
    for length in range(0, len(content), 7):
        saved.write_bytes(content[:length])
        with pytest.raises(StorageError):
            load(saved)


def test_damaged_bytes_are_refused_or_change_nothing(saved):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    expected, refused = trial().survival(PEOPLE, 3), 0
    for _ in range(400):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content))] ^= rng.integers(1, 256, dtype=np.uint8)
        saved.write_bytes(damaged.tobytes())
        try:
            assert_frame_equal(load(saved).survival(PEOPLE, 3), expected, check_exact=True)
        except StorageError:
            refused += 1
    assert refused > 300


def test_an_edited_document_is_refused_or_gives_a_model_that_answers(saved):
    content, rng = saved.read_bytes(), np.random.default_rng(1)

    def edit(document):
        entry = rng.choice([each for each in document["objects"] if "frame" not in each])
        parts = entry.get("fields", entry)
        junk = [None, "text", [], -1, {"object": 0}, {"object": 999}]
        parts[rng.choice(list(parts))] = junk[rng.integers(len(junk))]

    heights = set()
    for _ in range(300):
        saved.write_bytes(content)
        rewrite(saved, edit)
        with suppress(StorageError):
            model = load(saved)
            new = pl.DataFrame({each.name: [None] for each in model.schema.covariates})
            heights.add(model.survival(new, 3).height)
    assert heights == {1}
