"""The accuracy tables of docs/benchmarks.md.

python scripts/benchmark_accuracy.py [table ...]
"""

import json
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from peers import LightGBMHazard
from scenarios import HELD_OUT, TUNING
from shared import DATA, brier, scenarios
from tables import print_chosen, print_table, with_summary

import polarhazard as ph

SEEDS = {2_000: range(5), 20_000: range(2)}
LARGER = ("two_index", "two_causes", "renewals", "deep_tree", "cliff_on_slope", "nearest_site")
PAPER = [ph.Tensor(), ph.SingleIndex()]


def recorded(name: str) -> dict:
    return json.loads((DATA / name).read_text())


def history_of(table: pl.DataFrame) -> ph.EventHistory:
    covariates = [name for name in table.columns if name not in ("time", "event", "fold")]
    return ph.EventHistory(table, stop="time", event="event", covariates=covariates)


def fit(table: pl.DataFrame, **options) -> ph.Model:
    return ph.fit(history_of(table), progress=False, **options)


def error(model: ph.Model | LightGBMHazard, points: pl.DataFrame) -> float:
    """1000 × ‖estimate − truth‖² / ‖truth‖² under the at-risk measure."""
    if isinstance(model, LightGBMHazard):
        return 1000 * scenarios.relative_risk(points, model.hazard(points))
    estimate = model.hazard(points, "time", extrapolate=True)["hazard"].to_numpy()
    return 1000 * scenarios.relative_risk(points, estimate)


def median_error(scenario, n: int, fitter=fit, seeds=None, **options) -> float:
    points = scenario.test_points()
    tables = (scenario.sample(n, seed) for seed in seeds or SEEDS[n])
    return float(np.median([error(fitter(table, **options), points) for table in tables]))


def known_truth() -> None:
    def rows() -> Iterator[list]:
        for n in SEEDS:
            for name, scenario in scenarios.SCENARIOS.items():
                peers = [
                    1000 * e for e in recorded("simulation_scores.json")[name][str(n)].values()
                ]
                ours = median_error(scenario, n)
                paper = median_error(scenario, n, dictionary=PAPER)
                yield [name, f"{n:,}", *peers, paper, ours, ours / min(peers)]

    header = ["Scenario", "n", "LightGBM", "mgcv", "hare", "Tensor and SingleIndex", "Default"]
    print_table("Known intensities", [*header, "Default / best peer"], with_summary(rows()))


def further_scenarios() -> None:
    def rows() -> Iterator[list]:
        for name, scenario in (TUNING | HELD_OUT).items():
            peer, ours = (
                median_error(scenario, scenario.n, f, range(3)) for f in (LightGBMHazard.fit, fit)
            )
            yield [
                name,
                f"{scenario.n:,}",
                "yes" if name in TUNING else "no",
                peer,
                ours,
                ours / peer,
            ]

    header = ["Scenario", "n", "Tuned on", "LightGBM", "Default", "Ratio"]
    print_table("Further scenarios", header, with_summary(rows()))


def larger_tables() -> None:
    """Where members are shaped on a sample, and their forms are chosen by a race."""

    def rows() -> Iterator[list]:
        for name in (*LARGER, *HELD_OUT):
            scenario = (TUNING | HELD_OUT)[name]
            peer, ours = (
                median_error(scenario, 300_000, f, [0]) for f in (LightGBMHazard.fit, fit)
            )
            yield [name, "yes" if name in TUNING else "no", peer, ours, ours / peer]

    header = ["Scenario", "Tuned on", "LightGBM", "Default", "Ratio"]
    print_table("300,000 individuals", header, with_summary(rows()))


def boxhed() -> None:
    def rows() -> Iterator[list]:
        for cell, peer in recorded("boxhed_scores.json").items():
            name, irrelevant = cell.split("/")
            table, test = (scenarios.boxhed_sample(name, 5000, int(irrelevant), s) for s in (0, 1))
            covariates = [column for column in table.columns if column.startswith("x")]
            roles = {"id": "id", "start": "start", "stop": "stop", "event": "event"}
            model = ph.fit(ph.EventHistory(table, covariates=covariates, **roles), progress=False)
            estimate = model.hazard(test, "start", extrapolate=True)["hazard"]
            ours = float(((estimate - test["truth"]) ** 2).mean() ** 0.5)
            yield [name, irrelevant, peer, ours, ours / peer]

    header = ["Hazard", "Irrelevant covariates", "BoXHED", "Default", "Ratio"]
    print_table("BoXHED's benchmark", header, with_summary(rows()))


def bench(name: str) -> pl.DataFrame:
    return pl.read_csv(DATA / "bench" / f"{name}.csv", infer_schema_length=None)


def survival_of(model: ph.Model, new: pl.DataFrame, times: np.ndarray | str) -> np.ndarray:
    curves = model.survival(new, times, extrapolate=True)
    return curves["survival"].to_numpy().reshape(new.height, -1)


def default_survival(training: pl.DataFrame, new: pl.DataFrame, times: np.ndarray) -> np.ndarray:
    return survival_of(fit(training), new, times)


def out_of_fold(table: pl.DataFrame, times: np.ndarray, predict: Callable) -> np.ndarray:
    """Each row's survival by ``predict(training, new, times)``, trained on the other folds."""
    fold, survival = table["fold"].to_numpy(), np.empty((table.height, len(times)))
    for held_out in (fold == number for number in np.unique(fold)):
        survival[held_out] = predict(table.filter(~held_out), table.filter(held_out), times)
    return survival


def real_data() -> None:
    names = {"cox": "Cox", "rsf": "Forest", "survivalboost": "SurvivalBoost", "hare": "hare"}

    def rows() -> Iterator[list]:
        for name, scores in recorded("peer_scores.json")["datasets"].items():
            table = bench(name)
            time, event = table["time"].to_numpy(), table["event"].to_numpy()
            survival = out_of_fold(table, brier.grid_for(time), default_survival)
            ours = brier.integrated_brier(time, event, survival)
            peers = [scores[peer]["ibs"] for peer in names]
            yield [
                name,
                f"{table.height:,}",
                *(f"{s:.4f}" for s in (*peers, ours)),
                ours / min(peers),
            ]

    header = ["Table", "n", *names.values(), "Default", "Default / best peer"]
    print_table("Real data", header, with_summary(rows()))


def price_of_adapting() -> None:
    """The default against a fit that is told the truth's form."""
    cox, noise = scenarios.SCENARIOS["cox"], TUNING["pure_noise"]

    def cox_alone(table: pl.DataFrame) -> ph.Model:
        return fit(table, dictionary=[ph.Cox()])

    def no_covariates(table: pl.DataFrame) -> ph.Model:
        return fit(table.select("time", "event"))

    def rows() -> Iterator[list]:
        for label, scenario, told in (("Cox", cox, cox_alone), ("No effect", noise, no_covariates)):
            for n in SEEDS:
                points, tables = scenario.test_points(), [scenario.sample(n, s) for s in range(8)]
                theirs, ours = (np.mean([error(f(t), points) for t in tables]) for f in (told, fit))
                yield [label, f"{n:,}", theirs, ours, ours / theirs]

    print_table("The price of adapting", ["Truth", "n", "Told", "Default", "Ratio"], rows())


def intervals() -> None:
    """The share of 95% intervals that hold the truth, over points and samples."""

    def coverage(scenario, n: int, seed: int) -> list[float]:
        points = scenario.test_points(2000, seed=100 + seed)
        x, time = points.drop("time", "truth").to_numpy(), points["time"].to_numpy()
        steps = (np.arange(400) + 0.5) / 400
        integral = time * np.mean([scenario.intensity(step * time, x) for step in steps], axis=0)
        model = fit(scenario.sample(n, seed), intervals=True)
        asked = ((model.survival, np.exp(-integral)), (model.hazard, points["truth"].to_numpy()))
        answers = (
            (ask(points, "time", level=0.95, extrapolate=True), truth) for ask, truth in asked
        )
        return [
            np.mean((a["lower"].to_numpy() <= t) & (t <= a["upper"].to_numpy())) for a, t in answers
        ]

    def rows() -> Iterator[list]:
        for name in ("cox", "single_index", "nonlinear"):
            for n in SEEDS:
                shares = [coverage(scenarios.SCENARIOS[name], n, seed) for seed in range(8)]
                yield [name, f"{n:,}", *(f"{share:.1%}" for share in np.mean(shares, axis=0))]

    print_table("Coverage of 95% intervals", ["Scenario", "n", "Survival", "Hazard"], rows())


if __name__ == "__main__":
    print_chosen(
        known_truth,
        further_scenarios,
        larger_tables,
        boxhed,
        real_data,
        price_of_adapting,
        intervals,
    )
