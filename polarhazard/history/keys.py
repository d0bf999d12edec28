"""Keys of individuals, and the random numbers drawn from them.

A draw depends on the key and the seed alone, so splits and subsamples are the same whatever the
order of the rows, their partitioning or the process.
"""

from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polarhazard.arrays import Floats

type Keys = NDArray[np.uint64]

_GOLDEN = 0x9E3779B97F4A7C15
_WORD = 8
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], dtype=np.uint64)


class Stream(IntEnum):
    """The independent draws that are made from a key. Changing a number changes every fit."""

    SAMPLE = 0
    TIES = 1
    ARRIVALS = 2
    POINTS = 7
    TREES = 8
    MARGINS = 100
    # And one more for each further deal.
    FIRST_DEAL = 1000
    SCORED_SAMPLE = 2000
    FOLDS = 2001


def scramble(keys: Keys, seed: int, stream: int) -> Keys:
    """Well-mixed 64-bit integers, independent between seeds and between streams."""
    salt = _mix(np.array([(int(seed) + _GOLDEN) % 2**64], dtype=np.uint64))
    salt = _mix(salt + np.uint64((int(stream) + 1) * _GOLDEN % 2**64))
    state = keys.astype(np.uint64, copy=False) * np.uint64(_GOLDEN)
    state += salt
    return _mix(state)


def uniform(keys: Keys, seed: int, stream: int) -> Floats:
    """One number in [0, 1) for each key."""
    return (scramble(keys, seed, stream) >> np.uint64(11)).view(np.int64) * 2.0**-53


def keys_of(ids: pl.Series) -> Keys:
    """The key of each id. A whole number is its own key, even when stored as a float or as text."""
    if ids.dtype.is_integer() and ids.dtype not in (pl.Int128, pl.UInt128):
        return ids.to_numpy().astype(np.uint64)
    if not ids.dtype.is_numeric():
        ids = as_text(ids)
    whole = ids.cast(pl.Int64, strict=False)
    is_whole = (whole.cast(ids.dtype) == ids).fill_null(False)
    keys = whole.fill_null(0).to_numpy().astype(np.uint64)
    if not is_whole.all():
        keys[~is_whole.to_numpy()] = _hash_text(ids.filter(~is_whole).cast(pl.String))
    return keys


def as_text(ids: pl.Series) -> pl.Series:
    """Ids that are not numbers as text, without the spaces around them."""
    if ids.dtype == pl.Binary:
        return ids.bin.encode("hex")
    if ids.dtype == pl.Duration:
        return ids.dt.to_string()
    return ids.cast(pl.String).str.strip_chars()


def _mix(state: Keys) -> Keys:
    """The output function of SplitMix64, in place."""
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def _hash_text(texts: pl.Series) -> Keys:
    """Mix each text's bytes in, eight at a time. Polars' own hash changes between releases."""
    lengths = texts.str.len_bytes().to_numpy().astype(np.int64)
    offsets = np.cumsum(lengths) - lengths
    joined = texts.str.join("").cast(pl.Binary).item() + bytes(_WORD)
    word_at: Keys = np.ndarray(len(joined) - _WORD + 1, dtype="<u8", buffer=joined, strides=(1,))
    state = _mix(lengths.astype(np.uint64) + np.uint64(_GOLDEN))
    for done in range(0, lengths.max(), _WORD):
        active = np.flatnonzero(lengths > done)
        mask = _BYTE_MASKS[np.minimum(lengths[active] - done, _WORD)]
        state[active] = _mix(state[active] ^ (word_at[offsets[active] + done] & mask))
    return state
