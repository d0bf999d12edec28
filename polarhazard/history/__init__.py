"""From a user's table to checked rows: roles, checks and coding."""

from polarhazard.history.event_history import EventHistory
from polarhazard.history.frames import as_frame, column, require_columns
from polarhazard.history.pieces import Piece
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.history.schema import Covariate, Schema, Totals

__all__ = [
    "NO_EVENT",
    "Covariate",
    "EventHistory",
    "Piece",
    "Rows",
    "Schema",
    "Totals",
    "as_frame",
    "column",
    "require_columns",
]
