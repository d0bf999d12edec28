"""A model as text, and as HTML for notebooks."""

from collections.abc import Sequence
from html import escape

import polars as pl

from polarhazard.history.schema import Schema
from polarhazard.intensities import Intensity
from polarhazard.intensities.point_masses import find_cells
from polarhazard.model.labels import transition_columns, transition_labels

_LISTED = 12
_KINDS = {
    "survival": "survival",
    "recurrent": "recurrent events",
    "competing_risks": "competing risks",
    "multi_state": "transitions between states",
}


def structure(members: pl.DataFrame) -> pl.DataFrame:
    """The weight of each family, heaviest first within each transition."""
    transition = transition_columns(members)
    weights = members.group_by(*transition, "family", maintain_order=True).agg(
        pl.col("weight").sum(), members=pl.len()
    )
    return weights.sort(
        *transition, "weight", descending=[False] * len(transition) + [True], maintain_order=True
    )


def list_point_masses(schema: Schema, intensities: Sequence[Intensity]) -> pl.DataFrame:
    """Return the time and width of each transition's point masses, in the user's unit."""
    frames, labels = [], transition_labels(schema)
    for index, cells in enumerate(map(find_cells, intensities)):
        times, widths = schema.window[0] + schema.span * cells.times, schema.span * cells.widths
        frame = pl.DataFrame({"time": times, "width": widths * ~cells.is_instant})
        frame = frame.select(pl.all().round_sig_figs(12))
        frames.append(frame if labels is None else labels[index].join(frame, how="cross"))
    return pl.concat(frames)


def describe(
    schema: Schema, members: pl.DataFrame, replicated: bool, point_masses: pl.DataFrame
) -> tuple[str, list[tuple[str, str]]]:
    """A title, and the facts to show as (heading, text)."""
    unit = f" {schema.unit}" if schema.unit else ""
    facts = [
        ("window", f"{schema.window[0]:g} to {schema.window[1]:g}{unit}"),
        ("covariates", _listing([covariate.name for covariate in schema.covariates])),
        ("members", f"{members.height:,}" + (", with intervals" if replicated else "")),
    ]
    if times := [f"{time:g}" for time in point_masses["time"].unique().sort()]:
        facts.append(("point masses", _listing(times)))
    shares: dict[str, list[str]] = {}
    for row in structure(members).filter(pl.col("weight") >= 0.005).iter_rows(named=True):
        heading = f"{row['from']} → {row['to']}" if "from" in row else "weights"
        shares.setdefault(heading, []).append(f"{row['family']} {row['weight']:.0%}")
    facts += [(heading, _listing(families)) for heading, families in shares.items()]
    return f"Model of {_KINDS[schema.kind]}", facts


def as_text(title: str, facts: list[tuple[str, str]]) -> str:
    width = max(len(heading) for heading, _ in facts)
    return "\n".join([title, *(f"  {heading:<{width}}  {text}" for heading, text in facts)])


def as_html(title: str, facts: list[tuple[str, str]]) -> str:
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{escape(heading)}</th><td {left}>{escape(text)}</td></tr>"
        for heading, text in facts
    )
    return f"<table><caption {left}>{escape(title)}</caption>{rows}</table>"


def _listing(names: list[str]) -> str:
    rest = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + rest if names else "none"
