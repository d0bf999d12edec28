"""Sparing the passes over a large table the candidates whose form is wrong even for its sample.

Loss on the training rows plus dimension estimates the least loss that a form can reach, however
many rows it is given. So a flexible candidate is not dropped for its variance. Higher charges
for dimension keep the simple forms that noise may have put just behind.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import inf

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families import Candidate, Training

# The loss, as a deviance, and the dimension of each member on the training sample: (members, 2).
type Score = Floats
# A family's candidates, each with its score if it is in the race.
type Proposal = Sequence[tuple[Candidate, Score | None]]

# If all that are kept may only imitate the truth, another family this far behind goes on too.
_RIVAL = 60


def score(candidate: Candidate, training: Training) -> Score | None:
    if not training.is_trial or candidate.is_fallback or not candidate.can_be_dropped:
        return None
    members = candidate.rehearse(training.batch).members
    return np.array([(m.loss / training.loss_variance + m.luck, m.dimension) for m in members])


def contenders(training: Training, proposals: Sequence[Proposal]) -> list[list[Candidate]]:
    """The candidates of each family that go on."""
    families = [[candidate for candidate, _ in family] for family in proposals]
    if not training.is_trial:
        return families
    scores = {
        candidate: own for family in proposals for candidate, own in family if own is not None
    }
    # The least loss is minus the sum of the events' variances, which the pilot may understate.
    least = min((own[:, 0].min() for own in scores.values()), default=0)
    unit = max(-least / training.batch.rows.event_weight.sum(), 1)
    scores = {c: own / [unit, 1] for c, own in scores.items()}
    # The less of the table that the sample is, the more a gap too small to show in it can cost.
    doubt = 4 if training.share > 0.02 else 15
    champions = [c for family in families for c in _ranked(family, scores, 2)[:1]]
    kept = {*_ranked(champions, scores, 2, within=doubt)[:2]}
    for charge, within in ((1, 10), (4, 4)):
        if kept.isdisjoint(leaders := _ranked(scores, scores, charge, within)):
            kept.update(leaders[:1])
    if all(candidate.may_imitate for candidate in kept):
        others = {c for family in families if kept.isdisjoint(family) for c in family}
        kept.update([c for c in _ranked(scores, scores, 1, within=_RIVAL) if c in others][:1])
    needs_fallback = all(candidate.falls_short for candidate in kept)
    return [
        [c for c in family if (needs_fallback if c.is_fallback else c in kept or c not in scores)]
        for family in families
    ]


def _ranked(
    candidates: Iterable[Candidate],
    scores: Mapping[Candidate, Score],
    charge: float,
    within: float = inf,
) -> list[Candidate]:
    """The scored candidates ``within`` reach of the best, at this charge for each dimension."""
    charged = {c: (scores[c] @ [1, charge]).min().round(4) for c in candidates if c in scores}
    ranked = sorted(charged, key=charged.__getitem__)
    return [c for c in ranked if charged[c] < charged[ranked[0]] + within]
