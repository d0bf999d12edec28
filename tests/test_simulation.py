import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import linalg, stats

from polarhazard import simulation
from polarhazard.errors import DataError, LimitError, OptionError, StorageError
from polarhazard.simulation import simulate

N = 20_000
ILLNESS = {("well", "ill"): 1.0, ("ill", "well"): 0.6, ("well", "dead"): 0.2, ("ill", "dead"): 1.5}


def assert_uniform(values):
    assert stats.kstest(np.asarray(values), "uniform").pvalue > 0.001


def weibull(t, x):
    return 2 * t * np.exp(x[:, 0])


def weibull_survival(table):
    return np.exp(-(table["stop"] ** 2 - table["start"] ** 2) * table["x0"].exp())


@pytest.mark.parametrize("bound", [30, 100, lambda x: 10 * np.exp(x[:, 0])])
def test_survival_times_follow_their_law_whatever_the_bound(bound):
    table = simulate(weibull, N, bound=bound, horizon=5)
    assert table["id"].to_list() == list(range(N))
    assert table["event"].all()
    assert_uniform(table["x0"])
    assert_uniform(weibull_survival(table))


def test_delayed_entry_conditions_on_survival_so_far():
    table = simulate(weibull, N, bound=30, horizon=5, entry=lambda rng, x: 2 * x[:, 0])
    assert_allclose(table["start"], 2 * table["x0"])
    assert_uniform(weibull_survival(table))


def test_censoring_may_depend_on_covariates():
    def censoring(rng, x):
        return rng.exponential(1 / (1 + 3 * x[:, 0]))

    table = simulate(2.0, N, bound=2, horizon=50, entry=1, censoring=censoring)
    total = 3 + 3 * table["x0"]
    assert_uniform(np.exp(-total * (table["stop"] - 1)))
    assert table["event"].mean() == pytest.approx(2 / 3 * np.log(2), abs=0.012)


def test_no_covariates_and_no_events():
    table = simulate(0.0, 2, bound=1, covariates=0, horizon=3)
    assert table.rows() == [(0, 0, 3, False), (1, 0, 3, False)]


def test_recurrent_events_are_a_poisson_process_scaled_by_exposure():
    table = simulate(
        lambda t, x: 8 * t, N, bound=8, recurrent=True, exposure=lambda rng, x: 0.1 + 0.8 * x[:, 0]
    )
    assert_allclose(table["exposure"], 0.1 + 0.8 * table["x0"])
    assert_uniform(table.filter("event")["stop"] ** 2)
    people = table.group_by("id", maintain_order=True).agg(
        pl.sum("event"), mean=4 * pl.first("exposure")
    )
    count, law = people["event"].to_numpy().astype(int), stats.poisson(people["mean"].to_numpy())
    assert_uniform(law.cdf(count) - np.random.default_rng(0).random(N) * law.pmf(count))


def test_recurrent_rows_tile_the_follow_up():
    table = simulate(3.0, 500, bound=4, recurrent=True, entry=0.25, censoring=0.5)
    previous = table.select(pl.col("stop").shift(fill_value=0.25).over("id"))["stop"]
    assert table["start"].equals(previous)
    assert table["event"].equals(~table["id"].is_last_distinct())
    assert table.filter(~pl.col("event"))["stop"].to_list() == [0.75] * 500


def test_competing_risks_split_by_their_share_at_the_event_time():
    table = simulate({(0, 1): lambda t, x: 2 * t, (0, 2): 1.0}, N, bound=10, horizon=5)
    assert_uniform(np.exp(-(table["stop"] ** 2) - table["stop"]))
    share = (2 * table["stop"] / (2 * table["stop"] + 1)).to_numpy()
    surprise = (table["event"] == 1).to_numpy() - share
    for rows in (share < 0.5, share >= 0.5):
        assert abs(surprise[rows].mean()) < 0.02


@pytest.mark.parametrize(
    ("initial", "at_entry"),
    [
        (None, [1, 0, 0]),
        ("ill", [0, 1, 0]),
        (lambda rng, x: np.where(x[:, 0] < 0.3, "ill", "well"), [0.7, 0.3, 0]),
    ],
)
def test_state_occupation_matches_the_matrix_exponential(initial, at_entry):
    # A factor 2t common to all rates runs the homogeneous chain on the clock t².
    rates = {pair: lambda t, x, rate=rate: 2 * t * rate for pair, rate in ILLNESS.items()}
    table = simulate(rates, N, bound=4.5, horizon=1.5, initial=initial)
    generator = np.array([[-1.2, 1.0, 0.2], [0.6, -2.1, 1.5], [0, 0, 0]])
    for time in (0.4, 0.9, 1.5):
        present = table.filter(pl.col("start") < time, pl.col("stop") >= time)["state"]
        found = [(present == state).sum() / N for state in ("well", "ill")]
        assert_allclose(found, (at_entry @ linalg.expm(time**2 * generator))[:2], atol=0.012)
    steps = table.with_columns(next=pl.col("state").shift(-1).over("id"))
    assert steps["next"].equals(steps["event"].replace("dead", None))
    assert (table["event"].is_null() == (table["stop"] == 1.5)).all()


def test_a_frame_keeps_its_columns_and_shows_numbers_to_the_intensity(monkeypatch):
    monkeypatch.setattr(simulation, "PART_SIZE", 2)
    people = pl.DataFrame(
        {
            "*": pl.Series(["b", "a", "a", "a", "a"], dtype=pl.Enum(["a", "b"])),
            "^a.*$": [1, 2, None, 4, 5],
            "flag": [False, False, False, False, True],
        }
    )
    table = simulate(
        lambda t, x: 50 * (x[:, 0] + np.isnan(x[:, 1]) + x[:, 2]), bound=50, covariates=people
    )
    assert table["event"].to_list() == [True, False, True, False, True]
    assert_frame_equal(table.drop("id", "start", "stop", "event"), people)


def test_a_sampler_draws_the_covariates():
    table = simulate(1.0, N, bound=1, covariates=lambda rng, n: rng.normal(size=(n, 2)))
    assert_uniform(stats.norm.cdf(table["x1"]))


def test_a_seed_gives_the_same_table_in_memory_and_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "PART_SIZE", 100)
    folder = tmp_path / "run [1]"
    table = simulate(ILLNESS, 1050, bound=2, seed=3)
    assert_frame_equal(simulate(ILLNESS, 1050, bound=2, seed=3, path=folder).collect(), table)
    assert len(list(folder.iterdir())) == 11
    assert table["id"].n_unique() == table["x0"].n_unique() == 1050
    assert not table.equals(simulate(ILLNESS, 1050, bound=2, seed=4))


def test_files_already_there_are_left_alone(tmp_path):
    old = tmp_path / "part-000000.parquet"
    old.write_text("mine")
    with pytest.raises(StorageError, match="not empty"):
        simulate(1.0, 5, bound=1, path=tmp_path)
    with pytest.raises(StorageError, match="Cannot write"):
        simulate(1.0, 5, bound=1, path=old)
    assert old.read_text() == "mine"


def test_a_failure_leaves_no_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "PART_SIZE", 2)
    people = pl.DataFrame({"rate": [1, 1, 1, 1, 9]})
    with pytest.raises(OptionError, match="Raise bound"):
        simulate(lambda t, x: x[:, 0], bound=1, covariates=people, path=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"intensity": lambda t, x: 2 * t}, OptionError, "bound is 1. Raise bound"),
        ({"bound": 1e-12}, OptionError, "Raise bound"),
        ({"intensity": lambda t, x: t - 0.5}, OptionError, "is -.*at least 0"),
        ({"intensity": lambda t, x: np.where(t > 0.9, np.nan, 1)}, OptionError, "is nan"),
        ({"intensity": lambda t, x: x}, OptionError, r"shape \(4096, 1\).*x\[:, 0\]"),
        ({"intensity": ILLNESS}, OptionError, r"\('ill', 'dead'\)\] is outside"),
        ({"intensity": {"dead": 1}}, OptionError, "must be a pair"),
        ({"intensity": {(1, 1): 1}}, OptionError, "must be a pair"),
        ({"intensity": {(0, "dead"): 1}}, OptionError, "all text or all integers"),
        ({"intensity": {}}, OptionError, "needs states"),
        ({"intensity": ILLNESS, "initial": "dead"}, OptionError, "way out.*'dead'"),
        ({"intensity": ILLNESS, "recurrent": True}, OptionError, "single intensity"),
        ({"initial": "well"}, OptionError, "initial needs states"),
        ({"bound": 0}, OptionError, "bound must be positive"),
        ({"bound": 1e9}, LimitError, "Lower bound or horizon"),
        ({"n": None}, OptionError, "number of individuals"),
        ({"n": 1e3}, OptionError, "is a whole number"),
        ({"seed": -1}, OptionError, "seed is a whole number"),
        ({"horizon": np.inf}, OptionError, "horizon must be"),
        ({"entry": 1}, OptionError, "entry must be.*10 of 10"),
        ({"censoring": np.nan}, OptionError, "censoring must be positive"),
        ({"exposure": 1.5}, OptionError, r"exposure must be in \(0, 1\]"),
        ({"covariates": ["age"]}, OptionError, "a count, a function"),
        ({"covariates": lambda rng, n: rng.random(n)}, OptionError, r"shape \(10, d\)"),
        ({"covariates": pl.DataFrame({"a": [1]})}, OptionError, "Omit n"),
        ({"covariates": pl.DataFrame({"a": ["u"] * 10})}, DataError, "'a'.*pl.Enum"),
        ({"covariates": pl.DataFrame({"stop": range(10)})}, DataError, "'stop'.*rename"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        simulate(**{"intensity": 1.0, "n": 10, "bound": 1} | options)
