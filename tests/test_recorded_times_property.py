"""On generated tables with tied times, the default model's mean curve is the counted one."""

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import polarhazard as ph

HORIZON, INDIVIDUAL_COUNT = 36, 6_000

point_masses = st.fixed_dictionaries(
    {
        "times": st.sampled_from([[6], [30], [12, 24], [3, 6], list(range(3, 36, 3))]),
        "probabilities": st.sampled_from([(0.1, 0.1), (0.0, 0.4), (0.3, 0.05), (0.05, 1.0)]),
        "cause": st.sampled_from(["lapse", "death"]),
    }
)
designs = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**16),
        "resolution": st.sampled_from([0, 0.05, 1, 3]),
        "rate": st.sampled_from([0.003, 0.03, 0.15]),
        "masses": st.lists(point_masses, max_size=2),
        "has_exact_censoring": st.booleans(),
        "has_delayed_entry": st.booleans(),
        "has_causes": st.booleans(),
        "has_counts": st.booleans(),
    }
)


def round_up(times, resolution):
    return (np.ceil(times / resolution - 1e-9) * resolution).round(9) if resolution else times


def simulate_table(design):
    rng, size = np.random.default_rng(design["seed"]), INDIVIDUAL_COUNT
    group, resolution = rng.integers(0, 2, size), design["resolution"]
    time = rng.weibull(1.2, size) / (design["rate"] * (1 + group))
    cause = np.where(rng.random(size) < 0.3 + 0.3 * group, "death", "lapse")
    for mass in design["masses"]:
        for mass_time in mass["times"]:
            is_hit = (time > mass_time) & (rng.random(size) < np.take(mass["probabilities"], group))
            time[is_hit], cause[is_hit] = mass_time, mass["cause"]
    time = round_up(time, resolution)
    other_resolution = 0 if design["has_exact_censoring"] else resolution
    start = rng.uniform(0, 12, size) * (rng.random(size) < 0.5) * design["has_delayed_entry"]
    start = round_up(start, other_resolution)
    end = round_up(rng.uniform(0, 2 * HORIZON, size), other_resolution).clip(max=HORIZON)
    label = cause if design["has_causes"] else "lapse"
    table = pl.DataFrame(
        {
            "start": start,
            "stop": np.minimum(time, end),
            "event": np.where(time <= end, label, "none"),
            "group": group,
        }
    )
    return table.filter(pl.col("stop") > pl.col("start"))


def estimate_aalen_johansen(table, times):
    """Return each state's probability at `times`, and its variance by the delta method."""
    start, stop, event = (table[name].to_numpy() for name in ("start", "stop", "event"))
    causes, event_times = sorted(set(event) - {"none"}), np.unique(stop[event != "none"])
    at_risk = np.searchsorted(np.sort(start), event_times)
    at_risk -= np.searchsorted(np.sort(stop), event_times)
    indices = np.searchsorted(event_times, stop)
    jumps = np.array([np.bincount(indices[event == c], minlength=len(at_risk)) for c in causes])
    jumps = jumps / at_risk
    survival = np.append(1, np.cumprod(1 - jumps.sum(axis=0)))
    incidences = np.pad(np.cumsum(jumps * survival[:-1], axis=1), ((0, 0), (1, 0)))
    # Each jump moves a probability by at most the survival before it.
    variance = np.append(0, np.cumsum(survival[:-1] ** 2 * jumps.sum(axis=0) / at_risk))
    index = np.searchsorted(event_times, times, side="right")
    curves = np.vstack([survival, incidences])[:, index]
    return dict(zip(["entry", *causes], curves, strict=True)), variance[index]


def compute_worst_error(design):
    """Return the largest difference from Aalen-Johansen, in its standard errors."""
    table = simulate_table(design)
    counts = table.filter(pl.col("event") != "none")["stop"].value_counts()
    tied_times = counts.filter(pl.col("count") >= 20)["stop"].to_numpy()
    times = np.r_[tied_times, tied_times - (design["resolution"] or 1e-6), 3, 9].round(9).clip(0)
    times = times[times <= table["stop"].max()]
    expected, variance = estimate_aalen_johansen(table, times)

    roles = {"start": "start", "stop": "stop", "event": "event", "covariates": ["group"]}
    if design["has_counts"]:
        table = table.group_by(table.columns, maintain_order=True).len("count")
        roles |= {"weight": "count", "weight_kind": "frequency"}
    model = ph.fit(ph.EventHistory(table, censored="none", **roles))
    population = pl.DataFrame({"group": [0, 1]})
    actual = model.average(population, times, of="state_probabilities")
    actual = actual.with_columns(pl.col("state").replace("event", "lapse"))
    return max(
        np.max(
            np.abs(actual.filter(state=state)["probability"].to_numpy() - curve)
            / np.sqrt(variance + 4e-6)
        )
        for state, curve in expected.items()
    )


@pytest.mark.filterwarnings("error::polarhazard.PolarHazardWarning")
@settings(max_examples=16, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(designs)
def test_mean_curve_agrees_with_aalen_johansen_at_and_before_tied_times(design):
    assert compute_worst_error(design) < 3
