"""Piecewise-polynomial intensities: what every sieve's fit is stored as."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Features, Predictor
from polarhazard.grids import column_products, covariate_cells, powers, time_cells


@dataclass(frozen=True, eq=False)
class Surface:
    """A polynomial on each cell of a grid over time and a few coordinates z(x).

    ``coefficients`` has two axes for time and then for each coordinate: the cell, and the power of
    the place in the cell, which runs from −1 to 1. Coordinates are clamped to their grids.
    With an ``offset`` s(x), the polynomial is multiplied by exp(s).
    """

    edges: Floats
    coordinates: tuple[Predictor, ...]
    coordinate_edges: tuple[Floats, ...]
    coefficients: Floats
    offset: Predictor | None = None

    @property
    def degree(self) -> int:
        return self.coefficients.shape[1] - 1

    def hazard(self, features: Features, times: Floats) -> Floats:
        return self._evaluate(self._table, features, times)

    def integral(self, features: Features, times: Floats) -> Floats:
        return self._evaluate(self._integral_table, features, times) * (times > 0)

    @cached_property
    def _table(self) -> Floats:
        """The coefficients by (powers of z, cell of z, time cell, power of time)."""
        ndim = self.coefficients.ndim
        table = self.coefficients.transpose(*range(3, ndim, 2), *range(2, ndim, 2), 0, 1)
        cells = int(np.prod(self.coefficients.shape[2::2]))
        return table.reshape(-1, cells, *self.coefficients.shape[:2])

    @cached_property
    def _integral_table(self) -> Floats:
        orders = np.arange(1, self.degree + 2)
        rising = self._table * np.diff(self.edges)[:, None] / (2 * orders)
        at_left = rising @ (-1.0) ** orders
        whole = rising.sum(axis=-1) - at_left
        constant = whole.cumsum(axis=-1) - whole - at_left
        return np.concatenate([constant[..., None], rising], axis=-1)

    def _evaluate(self, table: Floats, features: Features, times: Floats) -> Floats:
        cells, monomials = self._locate(features, self.coefficients.shape[3::2])
        time_cell, place = time_cells(self.edges, times)
        time_powers = powers(place, table.shape[-1])
        if len(times) == 1 and len(cells) > table.shape[1]:
            at_times = np.einsum("pctr,rt->pct", table[:, :, time_cell[0]], time_powers[:, 0])
            starts = np.arange(len(cells) + 1) * len(monomials)
            columns = (cells[:, None] + np.arange(len(monomials)) * table.shape[1]).ravel()
            shape = len(cells), len(monomials) * table.shape[1]
            design = sparse.csr_array((monomials.T.ravel(), columns, starts), shape=shape)
            values = design @ at_times.reshape(shape[1], -1)
        else:
            values = np.zeros((len(cells), times.shape[1]))
            flat = cells[:, None] * table.shape[2] + time_cell
            for part, monomial in zip(table, monomials, strict=True):
                local = part.reshape(-1, table.shape[-1]).take(flat, axis=0)
                values += np.einsum("ntr,rnt->nt", local, time_powers) * monomial[:, None]
        if self.offset is not None:
            values *= self.offset.exp(features)[:, None]
        # The solver's bounds hold up to rounding.
        return np.maximum(values, 0, out=values)

    def _locate(self, features: Features, sizes: Sequence[int]) -> tuple[Integers, Floats]:
        cells = np.zeros(len(features), np.intp)
        monomials: Floats = np.ones((1, len(features)))
        for z, edges, size in zip(self.coordinates, self.coordinate_edges, sizes, strict=True):
            cell, place = covariate_cells(edges, z(features))
            cells = cells * (len(edges) - 1) + cell
            monomials = column_products(monomials, powers(place, size))
        return cells, monomials
