"""What shuffling a covariate costs, and scores across folds of individuals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.errors import DataError, OptionError
from polarhazard.execution import OptionalClient, constant, run, task
from polarhazard.fitting import fit as default_fit
from polarhazard.fitting.checks import check_history
from polarhazard.fitting.matching import Given, Matched
from polarhazard.history import EventHistory, Piece, Rows
from polarhazard.history.frequency import SubgroupSplitter, invert_binomial, keep_counts
from polarhazard.history.keys import Keys, Stream, scramble, uniform
from polarhazard.metrics.censoring import is_plain_survival
from polarhazard.metrics.losses import log_likelihood, risk, row_log_likelihoods
from polarhazard.metrics.passes import over_pieces, sample, spread_matches
from polarhazard.metrics.survival import concordance, integrated_brier_score
from polarhazard.model import Model
from polarhazard.validation import whole_number

Metric = Callable[[Model, EventHistory], float | None]

# In events per window. An event at a rate of 0 then costs much, but not everything.
_LEAST_RATE = 1e-9
# Small shuffles are stacked up to this size, or the calls would cost more than the rows.
_ROWS_AT_ONCE = 8_192


def importance(
    model: Given,
    history: EventHistory,
    *,
    repeats: int = 2,
    individuals: int = 10_000,
    seed: int = 0,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """How much an individual's log-likelihood falls when one covariate is shuffled.

    It is shuffled among the individuals. Where it changes with time, a row gets the value that the
    other individual had at the row's start.

    Returns ``covariate | importance | std_error``, most important first. Use a held-out history.
    Covariates that carry the same information share their importance. The risk (7) would not do
    here: it squares the hazard, so the few impossible rows that a shuffle makes would decide it.

    Parameters
    ----------
    repeats
        How many shuffles to average.
    individuals
        A larger history is sampled down to about this many.
    """
    whole_number("repeats", repeats, 1)
    whole_number("individuals", individuals, 20)
    whole_number("seed", seed, 0)
    matched, schema = spread_matches(model, history), history.schema
    rows = sample(history.split_frequencies(), client, individuals, seed)
    if rows.frequency is not None:
        # The sample is small, and each of its individuals needs a shuffled value of its own.
        rows = SubgroupSplitter(1.0, None)(rows)[0].in_order()
    rng = np.random.default_rng(seed)
    firsts = np.unique(rows.key, return_index=True)[1]
    donors = np.array([_donors(rows, firsts, rng.permutation(len(firsts))) for _ in range(repeats)])

    positions = range(len(schema.covariates))
    step = max(1, _ROWS_AT_ONCE // donors.size)
    shared = constant(rows, "sample"), constant(matched, "model")
    mixed = constant(donors, "shuffles")
    losses = [task(_row_losses, *shared, name="likelihood")]
    losses += [
        task(_shuffled, *shared, positions[first : first + step], mixed, name="shuffle")
        for first in positions[::step]
    ]
    found = run(task(np.vstack, losses, name="gather"), client=client or history.client)

    weights = rows.event_weight[firsts]
    rises = np.add.reduceat(found[1:] - found[0], firsts, axis=1) / weights.sum()
    means = rises.sum(axis=1)
    errors = np.linalg.norm(rises - np.outer(means, weights / weights.sum()), axis=1)
    names = pl.Series([covariate.name for covariate in schema.covariates], dtype=pl.String)
    frame = pl.DataFrame({"covariate": names, "importance": means, "std_error": errors})
    return frame.sort("importance", descending=True, maintain_order=True)


def cross_validate(
    history: EventHistory,
    *,
    fit: Callable[[EventHistory], Model] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    folds: int = 5,
    seed: int = 0,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """Fit without each fold of individuals, and score on it: ``fold | individuals | ...``.

    In a small table a fold may hold nobody, or all the events; its scores are then null. So is a
    default score that a fold does not define, such as the concordance without a comparable pair.

    Parameters
    ----------
    fit
        From a history to a model, such as ``ph.Cox().fit``. The default is ``ph.fit``.
    metrics
        Functions of (model, history), by name. The default is ``risk`` with ties spread and
        ``log_likelihood``, and for plain survival data ``concordance`` and
        ``integrated_brier_score`` too.
    seed
        Picks the folds. They depend on it and on the individuals' ids alone.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 2 * x[:, 0], 500, bound=2)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    >>> ph.metrics.cross_validate(history, fit=ph.Cox().fit)["individuals"].sum()
    500
    """
    check_history(history)
    whole_number("folds", folds, 2)
    whole_number("seed", seed, 0)
    fit = partial(default_fit, client=client) if fit is None else fit
    if not callable(fit):
        raise OptionError(f"fit is a function of a history, such as ph.Cox().fit, not {fit!r}.")
    metrics = _default_metrics(history, client) if metrics is None else metrics
    if not (isinstance(metrics, Mapping) and all(map(callable, metrics.values()))):
        raise OptionError('metrics is a dict of functions, such as {"risk": ph.risk}.')

    history = history.split_frequencies()
    rows = over_pieces(history, client, _fold_rows, folds, seed, name="folds")
    results = []
    for fold in range(folds):
        individuals = history.totals.individuals if rows[fold] else 0
        scores: dict[str, float | None] = dict.fromkeys(metrics)
        if 0 < rows[fold] < rows.sum():
            training, test = (
                _Fold(fold, folds, seed, s).select_from(history) for s in (False, True)
            )
            individuals = test.totals.individuals
            if any(training.totals.events):
                model = fit(training)
                scores = {name: metric(model, test) for name, metric in metrics.items()}
        results.append({"fold": fold, "individuals": individuals} | scores)
    return pl.DataFrame(results, infer_schema_length=None).cast({pl.Null: pl.Float64})


@dataclass(frozen=True)
class _Fold:
    """Keeps the individuals inside one fold, or those outside it."""

    number: int
    count: int
    seed: int
    inside: bool

    def __call__(self, keys: Keys) -> Booleans:
        return (_fold_of(keys, self.count, self.seed) == self.number) == self.inside

    def select_from(self, history: EventHistory) -> EventHistory:
        if history.roles.weight_kind == "frequency":
            return history.transform_rows(self.select_frequencies)
        return history.subset(self)

    def select_frequencies(self, rows: Rows) -> tuple[Rows, Integers]:
        """Divide each frequency among the folds by a multinomial draw."""
        assert rows.frequency is not None
        first_folds, remaining = _fold_of(rows.key, self.count, self.seed), rows.frequency - 1
        # One individual of each row gets the fold of the row's key, as if there were no others.
        for fold in range(self.number + 1):
            draws = uniform(scramble(rows.key, fold, Stream.FOLDS), self.seed, Stream.FOLDS)
            counts = invert_binomial(remaining, 1 / (self.count - fold), draws)
            remaining = remaining - counts
        counts += first_folds == self.number
        return keep_counts(rows, counts if self.inside else rows.frequency - counts)


def _fold_of(keys: Keys, folds: int, seed: int) -> Integers:
    return (scramble(keys, seed, Stream.FOLDS) % np.uint64(folds)).astype(np.intp)


def _fold_rows(piece: Piece, folds: int, seed: int) -> Integers:
    rows = piece.spells()
    if rows.frequency is None:
        return np.bincount(_fold_of(rows.key, folds, seed), minlength=folds)
    selections = (_Fold(fold, folds, seed, True).select_frequencies(rows) for fold in range(folds))
    return np.array([len(row_index) for _, row_index in selections])


def _default_metrics(history: EventHistory, client: OptionalClient) -> dict[str, Metric]:
    metrics: dict[str, Any] = {
        "risk": partial(risk, spread_ties=True),
        "log_likelihood": log_likelihood,
    }
    if is_plain_survival(history, client):
        for score in (concordance, integrated_brier_score):
            metrics[score.__name__] = partial(_if_defined, score)
    return {name: partial(metric, client=client) for name, metric in metrics.items()}


def _if_defined(
    score: Callable[..., float], model: Model, fold: EventHistory, client: OptionalClient
) -> float | None:
    """The risk has accepted the model and the fold, so what fails here lacks pairs or times."""
    try:
        return score(model, fold, client=client)
    except DataError, OptionError:
        return None


def _row_losses(rows: Rows, matched: Sequence[Matched]) -> Floats:
    return -row_log_likelihoods(rows, matched, least=_LEAST_RATE)


def _donors(rows: Rows, firsts: Integers, others: Integers) -> Integers:
    """For each row, the latest that the other individual had begun by then, or else its first."""
    own = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(rows)))
    moments = np.unique(rows.start, return_inverse=True)[1]
    begun = np.searchsorted(own * len(rows) + moments, others[own] * len(rows) + moments, "right")
    return np.maximum(begun - 1, firsts[others[own]])


def _shuffled(
    rows: Rows, matched: Sequence[Matched], covariates: Sequence[int], donors: Integers
) -> Floats:
    """The mean loss over the shuffles, which are the rows of ``donors``: (covariates, rows)."""
    cases = [(covariate, order) for covariate in covariates for order in donors]
    step, losses = max(1, _ROWS_AT_ONCE // len(rows)), []
    for first in range(0, len(cases), step):
        some = cases[first : first + step]
        copies = Rows.concatenate([rows] * len(some))
        for at, (covariate, order) in enumerate(some):
            copies.x[covariate, at * len(rows) : (at + 1) * len(rows)] = rows.x[covariate, order]
        losses.append(_row_losses(copies, matched))
    return np.concatenate(losses).reshape(len(covariates), *donors.shape).mean(axis=1)
