"""One simulation for each result of the paper. Each returns its measurements as a frame."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from truth import HIGHEST, Rate, Truth, besov, minimax_slope, single_index

import polarhazard as ph

# The replicates at each sample size. Large samples vary less.
REPLICATES = {1000: 6, 3162: 4, 10_000: 3, 31_623: 2, 100_000: 2, 316_228: 1, 1_000_000: 1}
BILINEAR = Truth(lambda t, x: 0.5 + 0.5 * t + t * x[:, 0])


def samples(truth: Truth) -> Iterator[tuple[int, ph.EventHistory]]:
    for n, count in REPLICATES.items():
        for replicate in range(count):
            yield n, truth.history(n, replicate)


def corollary2() -> pl.DataFrame:
    """The truth lies in every sieve, so all of the ERM's excess risk is variance."""
    levels = [(1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (4, 3), (4, 4)]
    kinds = {
        "polynomials": [
            ph.PiecewisePolynomial((time - 1, x - 1), 1, "uniform") for time, x in levels
        ],
        "wavelets": [ph.Wavelet(each, 2) for each in levels],
    }
    rows = []
    for n, replicate in product([2000, 20_000, 200_000], range(8)):
        history = BILINEAR.history(n, replicate)
        for name, sieves in kinds.items():
            for sieve in sieves:
                error = BILINEAR.error(ph.erm(history, sieve, bound=2 * HIGHEST))
                rows.append({"sieve": name, "n": n, "D": sieve.dimension, "error": error})
    return pl.DataFrame(rows).group_by("sieve", "n", "D", maintain_order=True).mean()


def theorem4() -> pl.DataFrame:
    """Nested dictionaries. The best member stays, and ever more rivals are almost as good."""
    n, sizes, rows = 1000, 2 ** np.arange(1, 9), []
    for replicate in range(20):
        rng, history = np.random.default_rng(replicate), BILINEAR.history(n, replicate)
        distances = np.append(10, 10 ** rng.uniform(1, 2, sizes[-1] - 1)) / n
        members = [_rival(rng, distance) for distance in distances]
        errors = np.array([BILINEAR.error(member) for member in members])
        for size in sizes:
            model = ph.aggregate(members[:size], history)
            found = {
                "mean member": errors[:size].mean(),
                "least empirical risk": errors[model.members["risk"].arg_min()],
                "best member": errors[:size].min(),
                "aggregate": BILINEAR.error(model),
            }
            rows.append({"M": size} | {name: n * error for name, error in found.items()})
    return pl.DataFrame(rows).group_by("M", maintain_order=True).mean()


def _rival(rng: np.random.Generator, squared_distance: float) -> Rate:
    """The truth times 1 plus a random wave, at this squared distance from it."""
    (in_time, in_x), phase = rng.uniform(-10, 10, 2), rng.uniform(0, 2 * np.pi)

    def waved(t: np.ndarray, x: np.ndarray, height: float = 1.0) -> np.ndarray:
        return BILINEAR.rate(t, x) * (1 + height * np.cos(in_time * t + in_x * x[:, 0] + phase))

    return partial(waved, height=np.sqrt(squared_distance / BILINEAR.error(waved)))


def theorem5() -> pl.DataFrame:
    """The last smoothness is too rough for the theorem, which asks for s_i > (d + 1) / 2."""
    plain = {"splits": 1, "risk": "plain", "bound": HIGHEST}
    polynomials = ph.PiecewisePolynomial(degree=2, knots="uniform")
    fits = {
        "polynomials": partial(ph.fit, dictionary=[ph.Tensor(polynomials)], **plain),
        "wavelets": partial(ph.fit, dictionary=[ph.Tensor(ph.Wavelet(None, 3))], **plain),
        "default fit": ph.fit,
    }
    rows = []
    for smoothness in [(1.25, 2), (2, 1.25), (0.6, 1)]:
        truth = Truth(besov(smoothness))
        case = {"truth": f"s = {smoothness}", "theory": minimax_slope(smoothness)}
        for n, history in samples(truth):
            rows += [
                case | {"fit": name, "n": n, "error": truth.error(fit(history))}
                for name, fit in fits.items()
            ]
    return pl.DataFrame(rows).group_by("truth", "fit", "n", maintain_order=True).mean()


def theorem6() -> pl.DataFrame:
    """The same dictionary on single-index truths, and on one with no structure."""
    of_link, of_field = (1.25, 2), (1.6, 2, 2)
    link = besov(of_link)
    cases = [(f"d = {d}", single_index(link, _index(d)), of_link) for d in (2, 5, 10)]
    cases.append(("d = 2, no index", Truth(besov(of_field), 2), of_field))
    rows = []
    for name, truth, smoothness in cases:
        for n, history in samples(truth):
            model = ph.fit(history, dictionary=[ph.Tensor(), ph.SingleIndex()], splits=2)
            rows.append(
                {
                    "truth": name,
                    "n": n,
                    "theory": minimax_slope(smoothness),
                    "error": truth.error(model),
                    "index error": _index_error(model, truth.d) if smoothness is of_link else None,
                    "index weight": model.members.filter(family="SingleIndex")["weight"].sum(),
                }
            )
    return pl.DataFrame(rows).group_by("truth", "n", maintain_order=True).mean()


def _index(d: int) -> np.ndarray:
    direction = np.linspace(1, 2, d) * (-1) ** np.arange(d)
    return direction / np.linalg.norm(direction)


def _index_error(model: ph.Model, d: int) -> float:
    """|v − v₀|², up to sign. A model with no direction is as wrong as can be."""
    found = model.directions["coefficient"].to_numpy()
    return 2 - 2 * abs(found @ _index(d)) if len(found) else 2.0


def inequality18() -> pl.DataFrame:
    """The tail of Z_n(α) for α(t, x) = t, whose supremum is 1, with δ² the mean of ⟨Z_n(α)⟩."""
    history, truth = BILINEAR.history(1_000_000, 0), BILINEAR.rate

    def integral(function: Rate, column: str) -> np.ndarray:
        return ph.integrals(function, history).sort("id").collect()[column].to_numpy()

    compensator = integral(lambda t, x: np.sqrt(t * truth(t, x)), "squared")
    martingale = integral(lambda t, x: t, "at_events") - compensator
    variation = integral(lambda t, x: t * np.sqrt(truth(t, x)), "squared")
    delta, rows = np.sqrt(variation.mean()), []
    for n in (4, 20, 100):
        z = martingale.reshape(-1, n).sum(axis=1) / np.sqrt(n)
        is_calm = variation.reshape(-1, n).mean(axis=1) <= delta**2
        for x in np.arange(1, 21) / 4:
            tail = np.mean((z > delta * np.sqrt(2 * x) + x / np.sqrt(n)) & is_calm)
            rows.append({"n": n, "x": x, "tail": tail, "bound": np.exp(-x)})
    return pl.DataFrame(rows)
