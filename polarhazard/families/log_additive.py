"""Intensities whose logarithm is a sum of smooth effects and a few interactions."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

from polarhazard.families import terms
from polarhazard.families.base import Candidate
from polarhazard.families.projection import projections
from polarhazard.families.regressed import Regressed
from polarhazard.families.rules import rule_count, with_hidden_jumps, with_rules
from polarhazard.families.stratified import stratified
from polarhazard.families.training import Training
from polarhazard.regression import Layout, Prior, Regression, regress


@dataclass(frozen=True)
class LogAdditive:
    """log α(t, x) = f₀(t) + Σ f_j(x_j), and then with what that leaves unexplained.

    Each stage is a member. Terms enter by a score test on the training rows, and each is shrunk by
    as much as the data ask. Sieves over time and the fitted score are members too, and so are
    sieves over time and the least proportional features, times the effects of the others.

    Parameters
    ----------
    time_varying
        Let effects change with time.
    interactions
        Add products of two or three covariates.
    rules
        Add steps and boxes, as :class:`Rules` finds them.

    Examples
    --------
    >>> import polarhazard as ph
    >>> family = ph.LogAdditive(interactions=False)
    """

    _: KW_ONLY
    time_varying: bool = True
    interactions: bool = True
    rules: bool = True

    def propose(self, training: Training) -> list[Candidate]:
        if not training.columns:
            return [Regressed.of("smooth baseline", training.baseline, training)]
        extend = partial(_extended, training)
        screen = partial(
            terms.interactions, training, in_time=self.time_varying, in_x=self.interactions
        )

        latest = additive = extend(training.pilot, terms.smooth_effects(training), Prior())
        stages = {"smooth effects": additive}
        for name in ("interactions", "further interactions"):
            if not (found := screen(latest)).blocks:
                break
            latest = stages[name] = extend(latest, found)
        if (found := terms.reshapings(training, latest)).blocks:
            latest = stages["curved interactions"] = extend(latest, found)
        # With many rows the screened terms catch most drifts, and only what they leave counts.
        tested = latest if training.is_trial else additive
        if self.time_varying and (found := terms.drifts(training, tested)).blocks:
            every_kind = frozenset(block.kind for block in additive.layout.effects + found.blocks)
            stages["all effects vary"] = extend(additive, found, Prior(pooled=every_kind))
        if self.rules and (ruled := with_rules(training, latest)):
            stages["rules"] = ruled
            if (found := screen(ruled)).blocks:
                stages["rules with slopes"] = extend(ruled, found)
        if self.rules and _is_wiggly(additive) and (ruled := with_hidden_jumps(training, additive)):
            stages["smooth effects and jumps"] = ruled

        members = [_member(name, fit, training) for name, fit in stages.items()]
        # A score from a sample keeps that sample's errors, so its freedom counts twice there.
        spent = latest.freedom[latest.layout.group_places[0]].sum() * (1 + training.is_trial)
        sieves = projections(training, latest.intensity().effects[:1], spent=spent)
        if self.time_varying and self.interactions:
            sieves += stratified(training, stages.get("rules", latest))
        return [*members, *sieves]


def _member(name: str, fit: Regression, training: Training) -> Regressed:
    products = [b for b in fit.layout.effects if b.is_interaction and b.kind != "rule"]
    has_sloping_rules = any(f.is_step for b in products for f in b.term)
    falls_short = rule_count(fit) >= 3 or has_sloping_rules
    return Regressed.of(name, fit, training, falls_short=falls_short, may_imitate=len(products) > 2)


def _is_wiggly(fit: Regression) -> bool:
    """Whether a curve uses most of its freedom. It may be imitating a jump, and so hiding it."""
    curves = (place for block, place in fit.layout.places.items() if block.kind == "curves")
    return any(round(fit.freedom[place].mean(), 6) > 0.5 for place in curves)


def _extended(
    training: Training, fit: Regression, addition: terms.Addition, prior: Prior | None = None
) -> Regression:
    prior = prior or fit.prior
    layout = Layout(fit.layout.timeline, "log", fit.layout.effects + addition.blocks)
    unseen = {**prior.unseen, **addition.unseen}
    extended = regress(layout, replace(prior, unseen=unseen), training.batch, fit)
    return extended.pruned(spare_drifts=training.is_trial)
