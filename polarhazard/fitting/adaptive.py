"""The adaptive estimator: Definitions 2 and 4."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from polarhazard.aggregation import Aggregate
from polarhazard.execution import Node, OptionalClient, run, task
from polarhazard.families import Family, Fits, LogAdditive
from polarhazard.fitting import passes
from polarhazard.fitting.options import Options, Risk
from polarhazard.fitting.point_masses import list_component_processes
from polarhazard.fitting.report import attach_first_event_model, find_first_events, jackknife
from polarhazard.fitting.sampling import Reader, preview_graph
from polarhazard.fitting.shortlist import Shortlist, propose, shortlist, train
from polarhazard.fitting.splits import Deal
from polarhazard.history import EventHistory
from polarhazard.model import Model


def fit(
    history: EventHistory,
    *,
    dictionary: Sequence[Family] | None = None,
    splits: int | None = None,
    temperature: float | None = None,
    bound: float | None = None,
    seed: int = 0,
    risk: Risk | None = None,
    intervals: bool = False,
    client: OptionalClient = None,
    progress: bool | None = None,
) -> Model:
    """Learn the intensity of every transition in a history, without assuming its form.

    The individuals are split in two. Many members are fitted to the training half, and mixed with
    weights exp(−n × risk / T) from the learning half. The result is the mean over several splits.

    Parameters
    ----------
    dictionary
        The families of members. The default is ``Tensor``, ``SingleIndex``, a screened
        ``TwoIndex``, ``Cox``, ``Aalen``, ``LogAdditive``, ``Rules`` and ``Boosting``.
    splits
        How many splits to average. Every second one is the one before with its halves swapped.
    temperature
        T. The default is 3 times the variance of one event's loss.
    bound
        The most that any member may be, as a rate in the history's time unit.
    seed
        Picks the splits. The same seed gives the same fit on any scheduler and partitioning.
    risk
        "plain" is equation (7). "weighted" divides dt and dN by a pilot intensity, so that rows at
        low risk are heard too; it is the default unless a temperature is given.
    intervals
        Take more splits, so that predictions can have intervals.
    client
        A ``distributed.Client``. The default is the history's, or else local threads.
    progress
        Show a progress bar. The default is to show one on a terminal, for a long fit.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 2 * t + x[:, 0], 1000, bound=3)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    >>> model = ph.fit(history)
    >>> round(model.members["weight"].sum(), 6)
    1.0
    """
    options = Options.of(
        history,
        dictionary=dictionary,
        splits=splits,
        temperature=temperature,
        bound=bound,
        seed=seed,
        risk=risk,
        intervals=intervals,
    )
    client = client or history.client
    return run(_graph(history, options, client), client=client, progress=progress)


def fit_graph(history: EventHistory, **options: Any) -> Node:
    """The Dask graph of ``fit`` with these options, not yet run.

    It is a ``dask.delayed`` value: ``.dask`` has the tasks, ``.visualize()`` draws them, and
    ``.compute()`` gives the model.
    """
    return _graph(history, Options.of(history, **options), None)


def _graph(history: EventHistory, options: Options, client: OptionalClient) -> Node:
    model = _build_intensity_graph(history, options, client)
    if not (first_events := find_first_events(history)):
        return model
    first_event_model = _build_intensity_graph(first_events, options, client)
    return task(attach_first_event_model, model, first_event_model, name="first-event")


def _build_intensity_graph(history: EventHistory, options: Options, client: OptionalClient) -> Node:
    history, processes = history.split_frequencies(), list_component_processes(history)
    preview, reader, is_sampled = preview_graph(
        history, client, options.seed, processes, adapt=True
    )
    sum_over_rows = partial(passes.sum_over, history, client, reader)
    aggregates: list[Node] = []
    for deal in options.deals:
        # 1. Split the individuals, and let each family shape its candidates on the training rows.
        shortlists = [
            _shortlist_graph(history, preview, options, transition, deal, half)
            for transition in range(len(processes))
            for half in range(deal.count)
        ]
        if is_sampled:
            slopes = sum_over_rows(passes.slopes, deal, shortlists, name="slopes")
            shortlists = [
                task(_step, s, slopes, at, name="step") for at, s in enumerate(shortlists)
            ]
        # 2. Minimise the empirical risk over every sieve.
        moments = sum_over_rows(passes.moments, deal, shortlists, name="moments")
        for at, candidates in enumerate(shortlists):
            fits = [
                task(_solve, candidates, moments, at, position, name=f"erm-{_name(family)}")
                for position, family in enumerate(options.dictionary)
            ]
            # 3. Weigh the minimisers by their risks on the learning rows.
            process = processes[at // deal.count]
            # The temperature of a plain risk is a rate, as the bound is.
            temperature = (
                options.temperature if options.weighted else process.scale_rate(options.temperature)
            )
            aggregates.append(
                task(_aggregate, candidates, fits, options, temperature, name="weights")
            )
    return task(_average, reader, aggregates, options, history.totals.total_weight, name="model")


def _shortlist_graph(
    history: EventHistory, preview: Node, options: Options, transition: int, deal: Deal, half: int
) -> Node:
    settings = history.totals.individuals, options.bound, options.weighted
    training = task(train, preview, transition, deal, half, *settings, name="pilot")
    # The longest task starts first, so that the others can fill the time beside it.
    proposals = [
        task(propose, f, training, name=f"propose-{_name(f)}", priority=isinstance(f, LogAdditive))
        for f in options.dictionary
    ]
    return task(shortlist, training, proposals, name="shortlist")


def _name(family: Family) -> str:
    return type(family).__name__


def _step(candidates: Shortlist, slopes: Sequence[Any], at: int) -> Shortlist:
    return candidates.stepped(slopes[at])


def _solve(candidates: Shortlist, moments: Sequence[Any], at: int, family: int) -> list[Fits]:
    sums = moments[at][family]
    return [c.solve(own) for c, own in zip(candidates.candidates[family], sums, strict=True)]


def _aggregate(
    candidates: Shortlist,
    fits: Sequence[Sequence[Fits]],
    options: Options,
    temperature: float | None,
) -> Aggregate:
    named = [
        (_name(f), fit) for f, own in zip(options.dictionary, fits, strict=True) for fit in own
    ]
    return Aggregate.of(named, temperature or candidates.temperature, with_prior=options.weighted)


def _average(reader: Reader, aggregates: Sequence[Aggregate], options: Options, n: float) -> Model:
    remaining = iter(aggregates)
    by_transition: list[list[Aggregate]] = [[] for _ in reader.processes]
    for deal in options.deals:
        for splits in by_transition:
            splits += [next(remaining) for _ in range(deal.count)]
    per_time = 1 if options.weighted else 1 / reader.schema.span
    return jackknife(
        reader, by_transition, per_time / (n / 2), options.bound, replicated=options.intervals
    )
