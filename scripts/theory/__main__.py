"""Check the paper's results by simulation: print the tables of docs/theory.md and draw its plots.

    python scripts/theory [name ...]

The exit status is 1 if a result does not hold.
"""

import argparse
import sys
from pathlib import Path

import experiments
import polars as pl
import report
from matplotlib.figure import Figure

IMAGES = Path(__file__).resolve().parents[2] / "docs" / "images"
# Each result, and the width of its plot in inches.
WIDTHS = {"corollary2": 8, "theorem4": 8, "theorem5": 11, "theorem6": 11, "inequality18": 6}


def check(name: str) -> bool:
    figure = Figure(figsize=(WIDTHS[name], 3.8), layout="constrained")
    table = getattr(report, name)(getattr(experiments, name)(), figure)
    figure.savefig(IMAGES / f"theory-{name}.png")
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_width_chars=200,
        float_precision=3,
    ):
        print(f"{name}\n\n{table}\n", flush=True)
    return table["holds"].all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WIDTHS)}; all by default")
    names = parser.parse_args().names or list(WIDTHS)
    if unknown := sorted(set(names) - set(WIDTHS)):
        parser.error(f"unknown names: {', '.join(unknown)}")
    failed = [name for name in names if not check(name)]
    sys.exit(f"Not reproduced: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
