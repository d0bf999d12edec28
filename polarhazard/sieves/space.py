"""A sieve laid on a grid: from the grid's moments to G and b, and from θ back to the grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.sieves.base import Sieve
from polarhazard.sieves.basis import Axis, Basis
from polarhazard.sieves.solver import Matrix, along_axes


@dataclass(frozen=True, eq=False)
class Space:
    """A sieve's basis ψ, axis by axis.

    Coefficients have the shape (blocks, D): G is block diagonal, with one block for each cell of
    a piecewise polynomial, and a single one where functions overlap.
    """

    bases: tuple[Basis, ...]
    controls: tuple[Floats, ...]

    @classmethod
    def of(cls, sieve: Sieve, axes: Sequence[Axis], pieces: int) -> Space:
        """``pieces`` is how finely each axis is cut to check the bounds."""
        shape = zip(axes, sieve.shape(), strict=True)
        laid = [_lay(type(sieve), axis, level, degree, pieces) for axis, (level, degree) in shape]
        return cls(*zip(*laid, strict=True))

    @property
    def dimension(self) -> int:
        return prod(basis.dimension for basis in self.bases)

    def gram(self, moments: Floats) -> Floats:
        """G = ∫ψψᵀ Y dt, from the moments of exposure: (blocks, D, D)."""
        shapes = [(basis.blocks, basis.size, basis.size) for basis in self.bases]
        return _gather(moments, [basis.products for basis in self.bases], shapes)

    def target(self, moments: Floats) -> Floats:
        """b = ∫ψ dN, from the moments of events: (blocks, D)."""
        shapes = [(basis.blocks, basis.size) for basis in self.bases]
        return _gather(moments, [basis.matrix for basis in self.bases], shapes)

    def expand(self, coefficients: Floats) -> Floats:
        """Σθψ on the grid, with a cell axis and a power axis for each axis of the sieve."""
        count = len(self.bases)
        shape = [basis.blocks for basis in self.bases] + [basis.size for basis in self.bases]
        order = np.arange(2 * count).reshape(2, count).T.ravel().tolist()
        values = coefficients.reshape(shape).transpose(order)
        values = along_axes(values, [basis.matrix.T for basis in self.bases])
        return values.reshape([n for basis in self.bases for n in basis.coefficients.shape[::2]])


@lru_cache(maxsize=512)
def _lay(
    kind: type[Sieve], axis: Axis, level: int, degree: int, pieces: int
) -> tuple[Basis, Floats]:
    basis = kind.axis_basis(axis, level, degree)
    return basis.on_cells(np.array(axis.edges), axis.degree), basis.controls(pieces)


def _gather(
    moments: Floats, matrices: Sequence[Matrix], shapes: Sequence[tuple[int, ...]]
) -> Floats:
    """Change the basis of ``moments``, and merge the like parts of the axes' ``shapes``."""
    values = along_axes(moments, matrices).reshape([n for shape in shapes for n in shape])
    order = np.arange(values.ndim).reshape(len(shapes), -1).T.ravel().tolist()
    return values.transpose(order).reshape(*map(prod, zip(*shapes, strict=True)))
