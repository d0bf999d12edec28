"""Files written by the first release of each format. They are never regenerated."""

import json
import zipfile
from pathlib import Path

import polars as pl
import pytest

import polarhazard as ph
from polarhazard.model.stored_names import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"
RECORDS = {n: json.loads((FIXTURES / f"format-{n}.json").read_text()) for n in range(1, FORMAT + 1)}
NEW = pl.DataFrame(RECORDS[1]["new"])


def stored(name, number=1):
    return ph.load(FIXTURES / f"format-{number}-{name}.model")


@pytest.mark.parametrize(
    ("number", "name"), [(n, name) for n, record in RECORDS.items() for name in record["models"]]
)
@pytest.mark.filterwarnings("ignore:The hazard leaves out")
def test_each_format_gives_its_recorded_predictions(number, name):
    record = RECORDS[number]
    model, recorded = stored(name, number), record["models"][name]
    assert model.members.height == recorded["members"]
    for quantity in ("hazard", "survival"):
        found = getattr(model, quantity)(pl.DataFrame(record["new"]), record["times"])[quantity]
        assert found.to_list() == pytest.approx(recorded[quantity], rel=1e-10)


def test_format_1_keeps_coefficients_and_intervals():
    assert stored("cox").coefficients["covariate"].to_list() == ["a", "b", "b", "c", "g", "g"]
    band = stored("states").state_probabilities(NEW, [0.5], level=0.9)
    assert (band["lower"] < band["probability"]).all()
    assert (band["probability"] < band["upper"]).all()


def test_format_2_keeps_the_label_of_a_single_cause():
    assert stored("stratified", 2).schema.cause == "relapse"
    assert stored("cox").schema.cause is None


def test_format_3_keeps_the_precision_of_times():
    assert stored("single-precision", 3).schema.rounding == 3e-7
    assert stored("cox").schema.rounding == 1e-13


def test_format_4_keeps_point_masses_and_recurrences():
    assert stored("point-masses", 4).point_masses["time"].to_list() == [0.5, 0.5]
    states = stored("recurrences", 4).state_probabilities(pl.DataFrame({"x0": [0.5]}), 0.5)
    assert states["state"].to_list() == ["entry", "dead"]


@pytest.mark.parametrize("file_name", ["format-2-stratified", "format-4-point-masses"])
def test_a_file_that_lacks_any_field_is_refused(file_name, tmp_path):
    with zipfile.ZipFile(FIXTURES / f"{file_name}.model") as archive:
        document, arrays = json.loads(archive.read("model.json")), archive.read("arrays.bin")
    by_class = {
        entry["class"]: entry["fields"] for entry in document["objects"] if "class" in entry
    }
    for fields in (document["model"], *by_class.values()):
        for name in list(fields):
            value = fields.pop(name)
            with zipfile.ZipFile(tmp_path / "model", "w") as archive:
                archive.writestr("model.json", json.dumps(document))
                archive.writestr("arrays.bin", arrays)
            with pytest.raises(ph.StorageError, match=f"lacks the required field '{name}'"):
                ph.load(tmp_path / "model")
            fields[name] = value
