"""Printing the benchmarks' results."""

import sys
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row at a time as the rows are computed."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def with_summary(rows: Iterable[Sequence[object]], digits: int = 3) -> Iterable[Sequence[object]]:
    """The rows, whose last cell is a ratio, and then the ratios' geometric mean."""
    ratios, width = [], 2
    for *cells, ratio in rows:
        ratios.append(ratio)
        width = len(cells)
        yield [*cells, f"{ratio:.{digits}f}"]
    yield ["**Geometric mean**", *[""] * (width - 1), f"**{geometric_mean(ratios):.{digits}f}**"]


def print_chosen(*tables: Callable[[], None]) -> None:
    """Run the tables that the command line names, or all of them."""
    by_name = {table.__name__: table for table in tables}
    if unknown := [name for name in sys.argv[1:] if name not in by_name]:
        sys.exit(f"No table is named {unknown[0]!r}. Choose among: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
