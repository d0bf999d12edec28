"""Public data sets, against values from R's survival package."""

import json

import numpy as np
import polars as pl
import pytest
from test_fit_examples import assert_same, assert_valid, hazards

import polarhazard as ph

ONE_EVENT = ["rotterdam", "gbsg", "flchain", "support2", "metabric", "trace", "telco_churn", "lung"]
ONE_EVENT += ["veteran", "channing", "dmlate", "cgd", "bladder1"]
CENSORED = {"mgus2_cr": "censor", "colon_illness_death": [None]}


@pytest.fixture(scope="module")
def manifest(data_folder):
    return json.loads((data_folder / "manifest.json").read_text())


@pytest.fixture(scope="module")
def history_of(manifest, raw):
    """A function from a data set's name to its history, with the columns' natural roles."""

    def build(name, table=None, **changes):
        entry = manifest[name]
        roles = {role: entry["roles"][role] for role in ("id", "start", "stop")}
        roles |= {"event": entry["roles"]["event"] or "to", "state": entry["roles"]["from"]}
        roles["covariates"] = entry["numeric"] + entry["categorical"]
        if name in CENSORED:
            roles["censored"] = CENSORED[name]
        else:
            roles["event_value"] = entry["event_values"]
        return ph.EventHistory(raw(name) if table is None else table, **roles | changes)

    return build


def kaplan_meier(stop, event, times):
    steps = np.unique(stop[event])
    factors = np.array([1 - (event & (stop == t)).sum() / (stop >= t).sum() for t in steps])
    return np.array([factors[steps <= t].prod() for t in times])


def test_every_file_is_covered(data_folder):
    assert {path.stem for path in (data_folder / "raw").iterdir()} == {*ONE_EVENT, *CENSORED}


@pytest.mark.parametrize("name", ONE_EVENT)
def test_a_fit_expects_the_events_that_happened(name, history_of, manifest, raw):
    table, roles = raw(name), manifest[name]["roles"]
    model = ph.fit(history_of(name), splits=2)
    assert_valid(model, table)
    found = model.cumulative_hazard(table, roles["stop"], given=roles["start"])["cumulative_hazard"]
    assert found.sum() == pytest.approx(manifest[name]["events"], rel=0.15)
    if roles["start"] is None:
        stop = table[roles["stop"]].to_numpy()
        event = table[roles["event"]].is_in(manifest[name]["event_values"]).to_numpy()
        # Only while most are still followed, since censoring may depend on the covariates.
        times = np.quantile(stop[event], [0.1, 0.3, 0.5], method="lower")
        gaps = model.average(table, times)["survival"] - kaplan_meier(stop, event, times)
        assert np.abs(gaps).max() < 0.02 + 0.5 / np.sqrt(len(stop))


@pytest.mark.parametrize("bins", [4, 8])
@pytest.mark.parametrize("name", ["lung", "channing", "cgd", "bladder1"])
def test_steps_are_occurrence_over_exposure(name, bins, history_of, reference, raw):
    expected = reference["occurrence_exposure"][name][f"bins_{bins}"]
    edges, rates = np.array(expected["edges"]), np.array(expected["rate"], float)
    # R leaves out the rows that have no length, and so their events.
    table = raw(name).filter(pl.col("age") > pl.col("ageentry")) if name == "channing" else None
    history = history_of(name, table, covariates=[], window=(0, edges[-1]))
    model = ph.erm(history, ph.PiecewisePolynomial((int(np.log2(bins)),), 0, "uniform"))
    found = model.hazard(raw(name)[0], edges[1:])["hazard"].to_numpy()
    is_seen = ~np.isnan(rates)
    np.testing.assert_allclose(found[is_seen], rates[is_seen], rtol=1e-8, atol=1e-14)
    assert (found[~is_seen] <= np.nanmax(rates)).all()


@pytest.mark.parametrize("bins", [4, 8])
def test_steps_by_sex(bins, history_of, reference):
    sieve = ph.PiecewisePolynomial((int(np.log2(bins)), 1), 0, "uniform")
    model = ph.erm(history_of("lung", covariates=["sex"]), sieve)
    for sex, tables in reference["occurrence_exposure"]["lung_by_sex"].items():
        expected = tables[f"bins_{bins}"]
        found = model.hazard(pl.DataFrame({"sex": [int(sex)]}), expected["edges"][1:])["hazard"]
        rates = np.array(expected["rate"], float)
        is_seen = ~np.isnan(rates)
        np.testing.assert_allclose(found.to_numpy()[is_seen], rates[is_seen], rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("name", CENSORED)
def test_state_probabilities_are_near_aalen_johansen(name, history_of, reference, raw):
    expected, table = reference["aalen_johansen"][name], raw(name).unique("id", keep="first")
    model = ph.fit(history_of(name))
    assert_valid(model, table)
    found = model.state_probabilities(table, expected["times"])
    means = found.group_by("state", "time").agg(pl.col("probability").mean()).sort("time")
    for state, values in expected["pstate"].items():
        assert means.filter(state=state)["probability"].to_list() == pytest.approx(values, abs=0.03)


def test_expected_infections_are_near_the_mean_cumulative_function(
    history_of, manifest, reference, raw
):
    names = [c for c in manifest["cgd"]["numeric"] + manifest["cgd"]["categorical"] if c != "enum"]
    expected = reference["mean_cumulative_function"]["cgd"]
    model = ph.fit(history_of("cgd", covariates=names))
    found = model.average(raw("cgd").unique("id"), expected["times"], of="cumulative_hazard")
    gaps = (found["cumulative_hazard"].to_numpy() - expected["mcf"]) / expected["robust_se"]
    assert np.abs(gaps).max() < 1.5


@pytest.mark.parametrize("variant", [None, "all_rows", "positive_times"])
def test_cox_coefficients(variant, history_of, reference, raw):
    name = "flchain" if variant else "rotterdam"
    entry = reference["coxph"][name][variant] if variant else reference["coxph"][name]
    names, expected = entry["formula"].split(" ~ ")[1].split(" + "), entry["efron"]
    table = raw(name).drop_nulls(names)
    if variant == "positive_times":
        table = table.filter(pl.col("futime") > 0)
    assert table.height == expected["n"]
    found = ph.Cox().fit(history_of(name, table, covariates=names)).coefficients
    assert found.height == len(expected["coef"])
    for covariate, level, coefficient, error in found.iter_rows():
        term = covariate + (level or "")
        assert coefficient == pytest.approx(expected["coef"][term], abs=expected["se"][term] / 4)
        assert error == pytest.approx(expected["se"][term], rel=0.03)


def test_churn_in_whole_months(history_of, raw):
    table, months = raw("telco_churn"), np.arange(1, 73)
    model = ph.fit(history_of("telco_churn", covariates=[]))
    expected = kaplan_meier(
        table["tenure"].to_numpy(), (table["churn"] == "Yes").to_numpy(), months
    )
    np.testing.assert_allclose(model.survival(table[0], months)["survival"], expected, atol=0.01)
    within = model.hazard(table[0], np.arange(41, 721) / 10)["hazard"].to_numpy().reshape(-1, 10)
    assert (within.max(axis=1) < 2 * within.min(axis=1)).all()


def test_curves_start_at_the_first_entry(history_of, reference, raw):
    model, resident = ph.fit(history_of("channing", covariates=[])), raw("channing")[0]
    assert model.survival(resident, [700, 733])["survival"].to_list() == [None, 1]
    expected = reference["kaplan_meier_nelson_aalen"]["channing"]["given_alive_at_816"]
    found = model.survival(resident, expected["times"], given=816)["survival"].to_numpy()
    assert np.abs((found - expected["kaplan_meier"]) / expected["greenwood_se"]).max() < 2


def test_dates_fit_as_the_ages_that_they_give(history_of, raw):
    table = raw("dmlate").with_columns(
        (pl.col("dodm", "dox") - pl.col("dobth")).dt.total_days() / 365.25
    )
    dated = history_of("dmlate", start="dodm", stop="dox", origin="dobth", unit="years")
    aged = history_of("dmlate", table, start="dodm", stop="dox")
    assert_same(*(hazards(ph.fit(history, splits=2), table) for history in (dated, aged)))


def test_ages_in_months_and_in_years_give_one_fit(history_of, raw):
    months = raw("channing")
    years = months.with_columns(pl.col("ageentry", "age") / 12)
    by_month, by_year = (
        hazards(ph.fit(history_of("channing", table), splits=2), table) for table in (months, years)
    )
    assert_same(by_year / 12, by_month)
