"""The aggregate of models and functions that the user brings."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polarhazard.aggregation import exponential_weights
from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.execution import OptionalClient, constant, run, sweep
from polarhazard.fitting.checks import check_history, scaled
from polarhazard.fitting.matching import (
    Given,
    Matched,
    apply_recording,
    get_first_event_model,
    match,
)
from polarhazard.fitting.process import Process
from polarhazard.fitting.report import add_first_event_model, by_transition
from polarhazard.history import EventHistory, Piece
from polarhazard.history.wording import listed, warn
from polarhazard.intensities import Mixture
from polarhazard.model import Model
from polarhazard.model.arguments import time_list
from polarhazard.moments import row_integrals

_TEMPERATURE_FACTOR = 4


def aggregate(
    members: Sequence[Given] | Mapping[str, Given],
    history: EventHistory,
    *,
    temperature: float | None = None,
    breaks: Sequence[float] | None = None,
    client: OptionalClient = None,
    progress: bool | None = None,
) -> Model:
    """Mix any dictionary with the exponential weights (34)-(35), for each transition.

    Parameters
    ----------
    members
        A list, or a dict by name, of fitted models and functions α(t, x). A function maps times
        of shape (n,) and the history's covariates, of shape (n, d), to n rates. In x, missing is
        NaN, and a category is its position in ``history.schema.covariates[j].levels``. With causes
        or states, give a dict ``{(from, to): α}`` in place of a function.
    history
        The learning sample. No member should have been fitted to it. Events are jittered.
    temperature
        T in the weights exp(−n × risk / T). The default is 4 times the best member's mean
        intensity at the events, which makes the weights the same in any unit of time.
    breaks
        The times at which the functions jump. Integrals across other jumps are approximate.

    Returns
    -------
    Model
        Its ``members`` has each one's name as ``family``, its ``risk`` (7) and its ``weight``.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 2 * t, 1000, bound=2)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    >>> model = ph.aggregate({"flat": lambda t, x: 1, "rising": lambda t, x: 2 * t}, history)
    >>> model.members["weight"].round(3).to_list()
    [0.0, 1.0]
    """
    check_history(history)
    schema, totals, named = history.schema, history.totals, _named(members)
    given_temperature = scaled("temperature", temperature, schema.span)
    jumps = None if breaks is None else time_list(breaks, schema, "breaks")
    dictionary = [_in_history(match(member, schema, name, jumps), name) for name, member in named]

    client = client or history.client
    judged = [matched for own in dictionary for matched in apply_recording(own, history)]
    shared, pieces = constant(judged, "members"), history.split_frequencies().pieces
    sums = sweep(_loss_sums, sum, pieces, shared, name="losses", client=client)
    found = run(sums, client=client, progress=progress)
    squares, at_events = found.reshape(len(named), -1, 2).T

    mixtures, frames = [], []
    for at, (process, losses) in enumerate(
        zip(Process.all_of(history), squares - 2 * at_events, strict=True)
    ):
        events = totals.event_weight[at]
        mean_at_events = at_events[at, losses.argmin()] / events if events else 0.0
        # With no intensity at any event, one event over the window sets the scale.
        default = _TEMPERATURE_FACTOR * (mean_at_events or 1.0)
        weights = exponential_weights(losses * process.weight_scale, given_temperature or default)
        mixtures.append(Mixture(tuple(own[at].intensity for own in dictionary), weights))
        risks = losses / (schema.span * totals.total_weight)
        frames.append(
            pl.DataFrame({"family": [name for name, _ in named], "risk": risks, "weight": weights})
        )
    model = Model(schema, dictionary[0][0].encoder, tuple(mixtures), by_transition(schema, frames))
    first_event_members = {name: get_first_event_model(member) for name, member in named}
    options: dict[str, Any] = {
        "temperature": temperature,
        "breaks": breaks,
        "client": client,
        "progress": progress,
    }
    return add_first_event_model(model, history, partial(aggregate, first_event_members, **options))


def _loss_sums(piece: Piece, members: Sequence[Matched]) -> Floats:
    """Σ ∫ α² Y dt and Σ ∫ α dN over a piece, in unit time: (members, 2)."""
    rows, sums = piece.rows(), np.zeros((len(members), 2))
    for own, matched in zip(sums, members, strict=True):
        for batch in matched.batches(rows):
            own += np.sum(row_integrals(matched.intensity, batch), axis=1)
    return sums


def _named(members: Any) -> list[tuple[str, Given]]:
    if isinstance(members, Mapping) and members and all(isinstance(key, str) for key in members):
        return list(members.items())
    if isinstance(members, list | tuple) and members:
        return [(f"member {number}", member) for number, member in enumerate(members)]
    raise OptionError(
        "members is a list, or a dict by name, of at least one fitted model or function, "
        f"not {members!r:.60}."
    )


def _in_history(matched: list[Matched], name: str) -> list[Matched]:
    if others := [one.labels for one in matched if one.transition is None]:
        warn(
            f"{name!r} has the transitions {listed(others)}, which never happen in the history, "
            "so the aggregate has none. To keep them, split one history with history.subset."
        )
    return [one for one in matched if one.transition is not None]
