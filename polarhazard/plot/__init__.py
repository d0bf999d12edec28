"""Pictures of the frames that models and metrics give.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

try:
    import matplotlib.pyplot  # noqa: F401
except ImportError as error:
    raise ImportError(
        'polarhazard.plot needs matplotlib: pip install "polarhazard[plot]".'
    ) from error

from polarhazard.plot.figures import (
    calibration,
    curves,
    hazard,
    importance,
    partial_effect,
    states,
    weights,
)

__all__ = ["calibration", "curves", "hazard", "importance", "partial_effect", "states", "weights"]
