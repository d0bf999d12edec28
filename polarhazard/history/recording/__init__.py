"""How times were recorded: the resolution, and the times that hold point masses."""

from polarhazard.history.recording.cells import Cells, Clock
from polarhazard.history.recording.recording import Recording
from polarhazard.history.recording.spikes import CellGroup

__all__ = ["CellGroup", "Cells", "Clock", "Recording"]
