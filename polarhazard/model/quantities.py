"""What can be asked of a model, each as a function from arrays to arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.features import Features
from polarhazard.history.recording import Cells
from polarhazard.history.schema import Label, Schema
from polarhazard.intensities.base import Intensity
from polarhazard.intensities.mixture import Mixture
from polarhazard.model import curves, intervals, markov
from polarhazard.model.labels import (
    initial_state,
    list_occupied_states,
    state_labels,
    transition_labels,
)

type Intensities = Sequence[Intensity]


@dataclass(frozen=True, eq=False)
class Quantity:
    """A number, or several, for each row and time.

    Attributes
    ----------
    evaluate
        From the intensities, the features, ``given`` and ``times`` (as in ``curves``) to values
        of shape (n, T, K), in the user's unit. NaN stands for null.
    scale
        How to put an interval around the values.
    labels
        K rows that tell the values apart, or None for a single value.
    working_size
        How many numbers ``evaluate`` holds for each row, apart from the result.
    is_null_before_given
        Whether it jumps at ``given``, so that rounding there matters.
    """

    name: str
    evaluate: Callable[[Intensities, Features, Floats, Floats], Floats]
    scale: intervals.Scale
    labels: pl.DataFrame | None = None
    working_size: int = 0
    is_null_before_given: bool = False

    @property
    def count(self) -> int:
        return 1 if self.labels is None else self.labels.height


@dataclass(frozen=True, eq=False)
class Quantities:
    """The quantities of one model, for individuals who start in the state ``initial``."""

    schema: Schema
    intensities: Intensities
    initial: Label | None = None

    def named(self, name: str) -> Quantity:
        """The curve that the method of ``Model`` with this name gives."""
        choices = (
            self.hazard,
            self.cumulative_hazard,
            self.survival,
            self.restricted_mean,
            self.state_probabilities,
            self.time_in_state,
        )
        for choice in choices:
            if choice.__name__ == name:
                return choice()
        names = ", ".join(repr(choice.__name__) for choice in choices)
        raise OptionError(f"of must be one of {names}; got {name!r}.")

    def hazard(self) -> Quantity:
        span = self.schema.span

        def evaluate(intensities: Intensities, x: Features, _: Floats, times: Floats) -> Floats:
            return np.stack([curves.hazard(each, x, times) for each in intensities], -1) / span

        return Quantity("hazard", evaluate, intervals.log_scale, transition_labels(self.schema))

    def cumulative_hazard(self) -> Quantity:
        def evaluate(intensities: Intensities, x: Features, given: Floats, times: Floats) -> Floats:
            return np.stack([curves.cumulative(each, x, given, times) for each in intensities], -1)

        labels = transition_labels(self.schema)
        if not self.schema.has_terminal_and_recurrent_causes:
            return Quantity("cumulative_hazard", evaluate, intervals.log_scale, labels)
        recurrent = list(self.schema.recurrent_transitions)
        chain = self._chain(counted_transitions=recurrent)
        counters = [self.schema.transitions[index][1] for index in recurrent]

        def evaluate_with_mean_counts(
            intensities: Intensities, x: Features, given: Floats, times: Floats
        ) -> Floats:
            values = evaluate(intensities, x, given, times)
            values[..., recurrent] = chain.solve(intensities, x, given, times)[0][..., counters]
            return values

        size = markov.working_size(self.intensities)
        return Quantity(
            "cumulative_hazard", evaluate_with_mean_counts, intervals.log_scale, labels, size
        )

    def survival(self) -> Quantity:
        exit_rate = self.exit_rate()

        def evaluate(intensities: Intensities, x: Features, given: Floats, times: Floats) -> Floats:
            return np.exp(-curves.cumulative(exit_rate(intensities), x, given, times))[..., None]

        return Quantity("survival", evaluate, intervals.survival_scale)

    def restricted_mean(self) -> Quantity:
        exit_rate, span = self.exit_rate(), self.schema.span
        chain = markov.Chain.of([(0, 1)], states=2, initial=0)

        def evaluate(intensities: Intensities, x: Features, given: Floats, times: Floats) -> Floats:
            return chain.solve([exit_rate(intensities)], x, given, times)[1][..., :1] * span

        size = markov.working_size([exit_rate(self.intensities)])
        return Quantity("restricted_mean", evaluate, intervals.log_scale, working_size=size)

    def quantile(self, probabilities: Floats, instants: Cells, *, extrapolate: bool) -> Quantity:
        exit_rate, schema = self.exit_rate(), self.schema
        amounts = -np.log1p(-probabilities)

        def evaluate(intensities: Intensities, x: Features, given: Floats, _: Floats) -> Floats:
            times = curves.crossing_times(exit_rate(intensities), x, given, amounts)
            cell_index, is_in_instant = instants.locate(times)
            times[is_in_instant] = instants.times[cell_index[is_in_instant]]
            reached = np.isfinite(times) if extrapolate else times <= 1.0
            return np.where(reached, schema.window[0] + times * schema.span, np.nan)[:, None]

        labels = pl.DataFrame({"probability": probabilities})
        size = markov.working_size([exit_rate(self.intensities)]) + 8 * len(probabilities)
        return Quantity("quantile", evaluate, intervals.plain_scale, labels, size)

    def state_probabilities(self) -> Quantity:
        chain = self._chain()

        def evaluate(intensities: Intensities, x: Features, given: Floats, times: Floats) -> Floats:
            probabilities, _ = chain.solve(intensities, x, given, times)
            return np.where((times >= given)[..., None], probabilities, np.nan)

        quantity = self._by_state("probability", evaluate, intervals.logit_scale)
        return replace(quantity, is_null_before_given=True)

    def time_in_state(self) -> Quantity:
        chain, span = self._chain(), self.schema.span

        def evaluate(intensities: Intensities, x: Features, given: Floats, times: Floats) -> Floats:
            return chain.solve(intensities, x, given, times)[1] * span

        return self._by_state("time_in_state", evaluate, intervals.log_scale)

    def exit_rate(self) -> Callable[[Intensities], Intensity]:
        """The function that adds up the intensities of the ways out of the initial state."""
        initial = initial_state(self.schema, self.initial)
        exits = [k for k, (source, _) in enumerate(self.schema.transitions) if source == initial]

        def total(intensities: Intensities) -> Intensity:
            if len(exits) == 1:
                return intensities[exits[0]]
            if not exits:
                return Mixture((intensities[0],), np.zeros(1))
            return Mixture(tuple(intensities[k] for k in exits), np.ones(len(exits)))

        return total

    def _chain(self, counted_transitions: Sequence[int] = ()) -> markov.Chain:
        schema, initial = self.schema, initial_state(self.schema, self.initial)
        if initial not in list_occupied_states(schema):
            raise OptionError(
                f"initial is {self.initial!r}, a recurrent cause, which leaves the individual in "
                f"{schema.states[0]!r}. Leave initial out."
            )
        chain = markov.Chain.of(schema.transitions, len(schema.states), initial)
        if not schema.has_terminal_and_recurrent_causes:
            return chain
        return chain.convert_recurrences(schema.recurrent_transitions, counted_transitions)

    def _by_state(
        self,
        name: str,
        evaluate: Callable[[Intensities, Features, Floats, Floats], Floats],
        scale: intervals.Scale,
    ) -> Quantity:
        states = list_occupied_states(self.schema)
        labels = state_labels(self.schema)[states].to_frame()

        def evaluate_states(
            intensities: Intensities, x: Features, given: Floats, times: Floats
        ) -> Floats:
            return evaluate(intensities, x, given, times)[..., states]

        return Quantity(name, evaluate_states, scale, labels, markov.working_size(self.intensities))
