"""Weighted counts of the pairs that a score puts in the right order, in O(n log n)."""

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.execution import task
from polarhazard.grids import sums_by
from polarhazard.metrics.passes import in_turn
from polarhazard.metrics.sorting import (
    Gap,
    Runs,
    ranges,
    sorting_order,
    tied_sums,
    with_ties,
)
from polarhazard.spool import Spool

# Scores this close are tied, unless so many are so close that they would all chain into one tie.
_TIE = 1e-8
_SHARE_OF_SPACING = 0.01


def area_under_curve(runs: Runs) -> float:
    """The weighted share of (case, control) pairs in which the case scores higher; ties are half.

    A record is (score, weight), and a control's weight is negative. NaN if there is no pair.
    """

    def add(records: Floats, groups: Integers, count: int) -> Floats:
        weights = records[:, 1]
        return sums_by(groups + count * (weights < 0), np.abs(weights), 2 * count).reshape(2, -1)

    ordered = all_cases = lower_controls = 0.0
    for _, (cases, controls) in tied_sums(runs.blocks(), _score_gap, add):
        ordered += cases @ (lower_controls + controls.cumsum() - controls / 2)
        all_cases += cases.sum()
        lower_controls += controls.sum()
    pairs = all_cases * lower_controls
    return float(ordered / pairs) if pairs else np.nan


def concordant_share(by_score: Runs, spool: Spool, exit_gap: Gap) -> float:
    """Among pairs in which one exits after the other, the share where it has a lower score.

    A record is (score, exit, event weight, weight). A pair counts for the event weight of its
    first to exit times the weight of the other. Tied scores count half. NaN if there is no pair.

    The scores are cut into bands that fit in memory, and pairs within a band are counted there.
    For the others the band stands for the score. The exits are then cut into periods: pairs within
    a period are counted there, and the rest from each period's weights by band.
    """
    by_exit, lead, pairs, bands = Runs(spool), 0.0, 0.0, 0
    parts = ranges(by_score, _score_gap)
    for band, own_lead, run in in_turn(task(_in_band, *p, exit_gap, name="band") for p in parts):
        lead, bands = lead + own_lead, band + 1
        by_exit.add(run)

    # Each band's event weight before the latest period, and up to the latest part.
    latest, before, so_far = 0, np.zeros(bands), np.zeros(bands)
    nodes = (task(_in_period, *p, bands, name="period") for p in ranges(by_exit, exit_gap))
    for period, own_lead, own_pairs, event_weights, weights in in_turn(nodes):
        if period > latest:
            latest, before = period, so_far
        lead += own_lead + before @ (weights.cumsum() - weights / 2 - weights.sum() / 2)
        pairs += own_pairs + before.sum() * weights.sum()
        so_far = so_far + event_weights
    return float(np.clip(0.5 + lead / pairs, 0, 1)) if pairs > 0 else np.nan


def _score_gap(scores: Floats) -> Floats:
    n = len(scores)
    spacing = (scores[3 * n // 4] - scores[n // 4]) / n
    return np.maximum(min(_TIE, _SHARE_OF_SPACING * spacing), 1e-12 * np.abs(scores))


def _in_band(
    band: int, records: Floats, is_new: Booleans, exit_gap: Gap
) -> tuple[int, float, Floats]:
    """The band, its ``_lead``, and a run of (exit, band, event weight, weight)."""
    order = sorting_order(records[:, 1])
    run = records.take(order, axis=0)
    run[:, 0], run[:, 1] = run[:, 1], band
    [(_, is_new_exit)] = with_ties([run], exit_gap)
    return band, _lead(is_new_exit, is_new.cumsum()[order], run[:, 2], run[:, 3])[0], run


def _in_period(
    period: int, records: Floats, is_new: Booleans, count: int
) -> tuple[int, float, float, Floats, Floats]:
    """The period, its ``_lead`` and pairs, and both weights in each of ``count`` bands."""
    bands, event_weights, weights = records[:, 1].astype(np.intp), records[:, 2], records[:, 3]
    lead, pairs = _lead(is_new, bands, event_weights, weights)
    return period, lead, pairs, sums_by(bands, event_weights, count), sums_by(bands, weights, count)


def _lead(
    is_new_exit: Booleans, ranks: Integers, event_weights: Floats, weights: Floats
) -> tuple[float, float]:
    """By how much the concordant pairs outweigh half of the pairs, and the pairs' weight.

    The rows are in order of exit.
    """
    running, ranks = weights.cumsum(), ranks - ranks.min()
    pairs = event_weights @ (running[-1] - running[_run_ends(is_new_exit[1:])])
    if pairs == 0 or not ranks.any():
        return 0.0, pairs

    # In order of exit and then of score, a concordant pair is an inversion of the scores.
    exits = is_new_exit.cumsum()
    order = sorting_order(exits * (ranks.max() + 1) + ranks)
    ranks, event_weights, weights = ranks[order], event_weights[order], weights[order]
    concordant, order = _inversions(ranks, event_weights, weights)

    is_new_score, running = np.diff(ranks[order]) != 0, weights[order].cumsum()
    alike = _run_ends(is_new_score | (np.diff(exits[order]) != 0))
    tied = event_weights[order] @ (running[_run_ends(is_new_score)] - running[alike])
    return concordant + (tied - pairs) / 2, pairs


def _run_ends(is_new: Booleans) -> Integers:
    """For each row, the last row of its run; ``is_new`` tells where the next row starts another."""
    return np.flatnonzero(np.append(is_new, True))[np.append(False, is_new).cumsum()]


def _inversions(ranks: Integers, earlier: Floats, later: Floats) -> tuple[float, Integers]:
    """Σ earlier[i] × later[j] over i < j with ranks[i] > ranks[j], and an order that groups ranks.

    From the top bit down, the rows with a 0 move ahead of those with a 1, and the pairs that swap
    are summed. Rows that share their upper bits stay together and in order, so their swaps are the
    inversions. Those between two such groups follow from the groups' sums, and are taken off.
    """
    bits, positions = int(ranks.max()).bit_length(), np.arange(len(ranks))
    order: Integers = positions
    rows, groups = ranks << 32 | positions, np.zeros(1, np.intp)
    total, running = 0.0, np.zeros(len(ranks) + 1)
    for bit in reversed(range(32, 32 + bits)):
        is_high = rows & 1 << bit != 0
        low = np.flatnonzero(~is_high)
        rows = rows.take(np.concatenate([low, np.flatnonzero(is_high)]))
        order, count = rows & (1 << 32) - 1, len(low)
        earlier.take(order[count:]).cumsum(out=running[1 : len(rows) - count + 1])
        total += float(later.take(order[:count]) @ running.take(low - positions[:count]))
        groups = np.concatenate([2 * groups, 2 * groups + 1])

    sums = np.array([sums_by(ranks, each, len(groups))[groups] for each in (earlier, later)])
    for _ in range(bits):
        low_sums, high_sums = np.hsplit(sums, 2)
        total -= low_sums[1, 1:] @ high_sums[0, :-1].cumsum()
        sums = low_sums + high_sums
    return total, order
