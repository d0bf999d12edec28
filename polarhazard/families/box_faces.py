"""The faces of fitted boxes: where exactly they lie, and whether the rate really jumps there."""

from collections.abc import Iterable

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.boxes import BoxRegression, without
from polarhazard.grids import posterior_median

# Abruptness below the first is a slope's, and above the second a jump's.
SLOPING, ABRUPT = 0.6, 0.92
# Cuts with less than this share of the points between them may be one threshold.
_CLOSE = 0.03


def sharpen(fit: BoxRegression, position: int) -> None:
    """Move each of a box's thresholds off the bins, to the median of its posterior."""
    worth, _ = fit.worth(position)
    for at, cut in enumerate(fit.boxes[position]):
        order, values = fit.across(fit.boxes[position], at)
        found = _best_place(values, worth[order] * (1 if cut.is_above else -1))
        if found is not None:
            fit.move(position, at, found)
    fit.refit(fit.boxes[position])


def align(fit: BoxRegression) -> None:
    """Move as one the cuts that lie close together. Alone, each would hold the others back."""
    for variable, values in enumerate(fit.variables):
        cuts = sorted(
            (np.mean(values <= cut.threshold), position, at)
            for position, box in enumerate(fit.boxes)
            for at, cut in enumerate(box)
            if cut.variable == variable
        )
        gaps = np.diff([share for share, *_ in cuts])
        for group in np.split(np.arange(len(cuts)), 1 + np.flatnonzero(gaps > _CLOSE)):
            places = {cuts[member][1]: cuts[member][2] for member in group}
            if len(places) == len(group) > 1:
                _move_together(fit, variable, places)


def abruptness(fit: BoxRegression, positions: Iterable[int]) -> float:
    """How much of these boxes' effects shows at their faces: 1 at jumps, less on slopes.

    Time and features of few values jump whatever the truth's form, so they have no say.
    """
    seen, due = 10 * (SLOPING + ABRUPT), 20.0
    for position in positions:
        box, (worth, by_fit) = fit.boxes[position], fit.worth(position)
        for at, cut in enumerate(box):
            order, values = fit.across(box, at)
            face, reach = np.searchsorted(values, cut.threshold), len(values) // 16
            near = slice(max(face - reach, 0), face + reach)
            if cut.variable < len(fit.variables) - 1 and len(np.unique(values[near])) > 4:
                side = np.where(fit.inside(box)[order[near]], 1, -1)
                seen += float(side @ worth[order[near]])
                due += float(side @ by_fit[order[near]])
    return round(seen / due, 6)


def _move_together(fit: BoxRegression, variable: int, places: dict[int, int]) -> None:
    """``places`` has, by the position of each box, that of its cut."""
    order = fit.order(variable)
    below, above, now = logs = np.zeros((3, len(order)))
    for position, at in places.items():
        box, effect = fit.boxes[position], fit.coefficients[position + 1]
        side = above if box[at].is_above else below
        side += effect * fit.inside(without(box, at))[order]
        now += effect * fit.inside(box)[order]
    expected = fit.expected[order] * np.exp(np.minimum(logs - now, 30))
    below, above, now = fit.observed[order] * logs - expected
    values = fit.variables[variable][order]
    found = _best_place(values, above - below)
    # Close cuts may bound a real, thin slab.
    if found is not None and (np.where(values > found, above, below) - now).sum() > -4:
        for position, at in places.items():
            fit.move(position, at, found)
            fit.split_patterns(fit.boxes[position])
        fit.refit()


def _best_place(values: Floats, gains: Floats) -> float | None:
    """Where to cut sorted values, given what each gains by lying above the cut; None if all tie."""
    gaps = np.flatnonzero(np.diff(values) > 1e-11 * np.abs(values[1:]))
    if not len(gaps):
        return None
    gap = gaps[posterior_median(-np.cumsum(gains)[gaps])]
    return float(values[gap] + values[gap + 1]) / 2
