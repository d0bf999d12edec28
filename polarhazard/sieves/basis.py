"""One axis of a sieve: its knots, and its basis as polynomials on cells."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import comb

import numpy as np
from scipy import sparse

from polarhazard.arrays import Floats, Integers
from polarhazard.grids import interpolation, powers
from polarhazard.sieves.solver import Matrix

# Up to this many entries, a dense product beats a sparse one.
_LARGEST_DENSE = 60_000


@dataclass(frozen=True)
class Axis:
    """The knots of one axis at its finest level, and the cells on which moments are taken.

    Attributes
    ----------
    knots
        2^level + 1 values, which ties may repeat. Every other one gives the level below.
    edges
        Distinct values that include the knots.
    degree
        The highest degree that the moments serve.
    """

    knots: tuple[float, ...]
    edges: tuple[float, ...]
    degree: int

    @classmethod
    def on(cls, knots: Floats, degree: int, *, also: Floats | tuple[()] = ()) -> Axis:
        return cls(tuple(knots.tolist()), tuple(np.union1d(knots, also).tolist()), degree)

    @property
    def level(self) -> int:
        return (len(self.knots) - 1).bit_length() - 1

    def coarsened(self, level: int, *, also: Floats | tuple[()] = ()) -> Axis:
        return self.on(np.array(self._thinned(level)), self.degree, also=also)

    def knots_at(self, level: int) -> Floats:
        return np.unique(self._thinned(level))

    def _thinned(self, level: int) -> tuple[float, ...]:
        return self.knots[:: 1 << (self.level - level)]


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one variable that are polynomials on cells, with few non-zero on any one.

    On cell k, function ``first[k] + a`` is Σ_r ``coefficients[k, a, r]`` u^r, where u runs from −1
    to 1 across the cell. The others are 0 there.

    Attributes
    ----------
    size
        The functions fall in consecutive blocks of this size, and no two blocks overlap.
    differences
        The contrasts of the coefficients that measure roughness, if the basis has them.
    """

    edges: Floats
    first: Integers
    coefficients: Floats
    dimension: int
    size: int
    differences: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def blocks(self) -> int:
        return self.dimension // self.size

    def on_cells(self, edges: Floats, degree: int) -> Basis:
        """The same functions, written on finer cells and with room for a higher degree."""
        middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        parent = np.searchsorted(self.edges[1:-1], edges[:-1], side="right")
        parent_half = np.diff(self.edges)[parent] / 2
        centre = (middles - self.edges[parent]) / parent_half - 1
        points, to_coefficients = interpolation(degree, low=-1)
        places = centre[:, None] + (halves / parent_half)[:, None] * points
        monomials = powers(places, self.coefficients.shape[2]).transpose(1, 0, 2)
        coefficients = self.coefficients[parent] @ monomials @ to_coefficients.T
        return replace(self, edges=edges, first=self.first[parent], coefficients=coefficients)

    @cached_property
    def matrix(self) -> Matrix:
        """Each function's coefficients: (dimension, cells × powers)."""
        return _spread(self.functions, self.coefficients, self.dimension)

    @cached_property
    def products(self) -> Matrix:
        """The coefficients of the product of each two functions of a block."""
        cells, width, count = self.coefficients.shape
        products = np.zeros((cells, width, width, 2 * count - 1))
        for power in range(count):
            left = self.coefficients[:, :, None, power, None]
            products[..., power : power + count] += left * self.coefficients[:, None]
        pairs = self.functions[:, :, None] * self.size + self.functions[:, None] % self.size
        flat = products.reshape(cells, width**2, -1)
        return _spread(pairs.reshape(cells, -1), flat, self.dimension * self.size)

    def controls(self, pieces: int) -> Floats:
        """Bernstein coefficients of one block, on cells cut into about ``pieces`` in all.

        A function lies between the least and the greatest of them, and they close in on its values
        as the square of the pieces' width. The shape is (controls, size).
        """
        cells, _, count = self.coefficients.shape
        cuts = 1 if count <= 2 else max(2, -(-pieces // cells))
        own = slice(0, cells // self.blocks)
        local = self.coefficients[own] @ _bernstein(count - 1, cuts)
        by_cell = np.zeros((len(local), self.size, local.shape[2]))
        by_cell[np.arange(len(local))[:, None], self.functions[own]] = local
        controls = by_cell.transpose(0, 2, 1).reshape(-1, self.size)
        # Where a function is continuous, neighbouring pieces share an end.
        repeated = np.abs(np.diff(controls, axis=0)).max(axis=1, initial=0) < 1e-12
        return controls[np.append(True, ~repeated)]

    @property
    def functions(self) -> Integers:
        return self.first[:, None] + np.arange(self.coefficients.shape[1])


def _spread(rows: Integers, local: Floats, row_count: int) -> Matrix:
    """Put ``local[k, a, r]`` in row ``rows[k, a]`` and column (k, r)."""
    cells, width, count = local.shape
    if row_count * cells * count <= _LARGEST_DENSE:
        dense = np.zeros((row_count, cells, count))
        dense[rows, np.arange(cells)[:, None]] = local
        return dense.reshape(row_count, -1)
    indices = np.repeat(rows, count, axis=0).ravel()
    starts = np.arange(cells * count + 1) * width
    data = local.transpose(0, 2, 1).ravel()
    return sparse.csc_array((data, indices, starts), shape=(row_count, cells * count)).tocsr()


@cache
def _bernstein(degree: int, cuts: int) -> Floats:
    """From coefficients of u^r on [−1, 1] to Bernstein coefficients on each of ``cuts`` pieces."""
    shares = interpolation(degree)[0]
    values = [comb(degree, j) * shares**j * (1 - shares) ** (degree - j) for j in range(degree + 1)]
    places = (np.arange(cuts)[:, None] + shares) * (2 / cuts) - 1
    return (powers(places, degree + 1) @ np.linalg.inv(values)).reshape(degree + 1, -1)
