"""An individual's transitions at one recorded time, as one jump from the first state to the last.

A product integral moves each individual once at each time, so it would stop them halfway.
"""

from dataclasses import replace

import numpy as np

from polarhazard.arrays import Integers
from polarhazard.history import NO_EVENT, Schema
from polarhazard.metrics.risk_sets import as_changes, has_no_length
from polarhazard.metrics.sorting import Runs, sorting_order
from polarhazard.metrics.spells import Spells, whole_individuals
from polarhazard.metrics.times import slack
from polarhazard.spool import Spool


def single_jumps(individuals: Runs, schema: Schema, spool: Spool) -> tuple[Runs, Schema]:
    """The ``changes`` of ``by_individual``'s runs, and a schema with the jumps as transitions."""
    occurs = np.zeros((len(schema.states),) * 2, bool)
    for spells in whole_individuals(individuals):
        joined, targets = _joined(spells, schema)
        occurs[joined.state, targets] = True
    np.fill_diagonal(occurs, False)
    # These still tell which states absorb.
    occurs[tuple(np.transpose(schema.transitions))] = True
    pairs = tuple((source, target) for source, target in np.argwhere(occurs).tolist())
    outcome_of = occurs.cumsum().reshape(occurs.shape) - 1
    np.fill_diagonal(outcome_of, len(pairs) + np.arange(len(occurs)))

    runs = Runs(spool)
    for spells in whole_individuals(individuals):
        joined, targets = _joined(spells, schema)
        outcomes = outcome_of[joined.state, joined.state], outcome_of[joined.state, targets]
        weights = joined.exposure_weight * ~joined.is_repeat(schema), joined.event_weight
        runs.add(as_changes(joined.entry, joined.stop, *outcomes, *weights))
    return runs, replace(schema, transitions=pairs)


def _joined(spells: Spells, schema: Schema) -> tuple[Spells, Integers]:
    """The rows that end together as one row, in its first state; and the state that it ends in."""
    is_instant, rounding = (
        has_no_length(spells.entry, spells.stop, schema),
        slack(schema, spells.stop),
    )
    order = sorting_order(spells.stop + 2 * rounding * is_instant)
    order = order[sorting_order(spells.keys[order])]
    spells, is_instant, rounding = spells.take(order), is_instant[order], rounding[order]
    is_same = np.r_[False, spells.keys[1:] == spells.keys[:-1]]
    previous_stop = np.where(is_same, np.roll(spells.stop, 1), -np.inf)
    is_head = ~is_instant | (spells.stop > previous_stop + rounding)
    heads = np.flatnonzero(is_head)
    destinations = np.array([target for _, target in schema.transitions])
    reached = np.where(spells.transition == NO_EVENT, spells.state, destinations[spells.transition])

    # Rows of no length have no order, but only the two ends of their chain do not cancel.
    flow, chain = np.zeros((len(heads), len(schema.states)), np.int32), is_head.cumsum() - 1
    np.add.at(flow, (chain[is_instant], reached[is_instant]), 1)
    np.add.at(flow, (chain[is_instant], spells.state[is_instant]), -1)
    moves, has_lead = flow.any(axis=1), ~is_instant[heads]

    # A circle has no ends. It is in the state of the row that follows, if one does.
    entry = np.minimum.reduceat(spells.entry, heads)
    follows = entry <= (previous_stop + rounding)[heads]
    state = np.minimum.reduceat(spells.state, heads)
    state = np.where(np.roll(follows, -1), np.roll(spells.state[heads], -1), state)
    first = np.select([has_lead, moves], [spells.state[heads], flow.argmin(axis=1)], state)
    last = np.select([moves, has_lead], [flow.argmax(axis=1), reached[heads]], first)

    # After a jump at the window's start, the next row was not there from the outset.
    entry[follows & (previous_stop[heads] == 0)] = 0
    joined = spells.take(heads)._replace(state=first, entry=entry)
    order = joined.order()
    return joined.take(order), last[order]
