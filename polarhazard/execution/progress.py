"""A progress bar that both schedulers can drive."""

import sys
import time
from typing import Self

DISPLAY_DELAY_SECONDS = 1.5
REFRESH_SECONDS = 0.2
_WIDTH = 30


class ProgressBar:
    """One line on standard error. With ``shown=None``, only for a person, and for a long run."""

    def __init__(self, tasks: int, shown: bool | None) -> None:
        self._tasks = tasks
        self._began = time.monotonic()
        self._drawn = False
        self._next_draw = self._began + (0 if shown else DISPLAY_DELAY_SECONDS)
        self._enabled = _is_interactive() if shown is None else shown

    @property
    def should_redraw(self) -> bool:
        """Whether it is time to draw."""
        return self._enabled and time.monotonic() >= self._next_draw

    def draw(self, done: int) -> None:
        """Show that ``done`` tasks have finished."""
        now = time.monotonic()
        bar = "#" * (_WIDTH * done // self._tasks)
        line = f"\r[{bar:<{_WIDTH}}] {done}/{self._tasks} tasks, {now - self._began:.1f} s"
        print(line, end="", file=sys.stderr, flush=True)
        self._drawn = True
        self._next_draw = now + REFRESH_SECONDS

    def __enter__(self) -> Self:
        if self.should_redraw:
            self.draw(0)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._drawn:
            if failure is None:
                self.draw(self._tasks)
            print(file=sys.stderr)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
