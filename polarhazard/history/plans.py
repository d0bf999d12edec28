"""Cutting a lazy query into slices, each of which reads only its own part of the files.

Polars reads a whole file for a slice that follows a filter. Where every step of a query works
row by row, the slice is therefore moved below them, next to the scan. Only Polars'
deprecated JSON plans allow that, so a plan that does not survive the round trip is left uncut.
"""

import io
import json
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from polarhazard.history.listing import DataFile

type _Plan = dict[str, Any]

_LAYOUT_ERRORS = (
    pl.exceptions.PolarsError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class QuerySlicer:
    """A function from (offset, length) among the stored rows to the query's result on them.

    All slices share ``plan``, in which the scan names each of ``files``.
    """

    plan: str
    files: Sequence[DataFile]

    def __call__(self, offset: int, length: int) -> pl.LazyFrame:
        root = lowest = {"input": json.loads(self.plan)}
        while not _find_parquet_scan(lowest["input"]):
            [lowest] = lowest["input"].values()
        rows = {"Positive": {"offset": offset, "len": length}}
        lowest["input"] = {"Slice": {"input": lowest["input"], "slice": rows}}
        return _to_query(root["input"])


class Slices(NamedTuple):
    """How many rows are stored, and how to query some of them."""

    height: int
    cut: QuerySlicer


def reads_files(query: pl.LazyFrame) -> bool:
    """Whether the query starts from anything but frames in memory."""
    return " SCAN" in query.explain(optimized=False)


def query_slices(query: pl.LazyFrame) -> Slices | None:
    """The query's results on slices of the scan below it.

    None if the query cannot be cut: it joins, sorts or aggregates, or its files are not Parquet.
    """
    if "DF [" in query.explain(optimized=False):
        return None
    try:
        root = {"input": _to_plan(query)}
        lowest = root
        while (step := _row_wise_step(lowest["input"])) is not None:
            lowest = step
        source = lowest["input"]
        scan = _find_parquet_scan(source)
        if not scan or _to_plan(_to_query(root["input"])) != root["input"]:
            return None
        if _uses_categorical_codes(root["input"], source):
            return None
        files = _fix_files(scan)
        cut = QuerySlicer(json.dumps(root["input"]), files)
        cut(0, 1)
    except _LAYOUT_ERRORS:
        return None  # The layout of plans is Polars' own affair, and may change.
    height = _to_query(source).select(pl.len()).collect().item()
    return Slices(height, cut)


def _fix_files(scan: _Plan) -> list[DataFile]:
    """Replace the scan's globs and directories, which each unpickled copy would expand again."""
    query = _to_query({"Scan": scan})
    query.collect_schema()  # This lists the files without the GIL, which visit would hold.
    node = query._ldf.visit().view_current_node()
    arguments, hive = scan["unified_scan_args"], node.file_options.hive_options
    # Workers have working directories of their own. A query that reads its paths needs them as is.
    is_relative = not any("://" in path or os.path.isabs(path) for path in node.paths)
    prefix = os.getcwd() + os.sep if is_relative and not arguments["include_file_paths"] else ""
    files = [DataFile.from_path(prefix + path) for path in node.paths]
    scan["sources"]["Paths"][:] = [{"inner": file.path} for file in files]
    arguments["expand_paths"] = False
    arguments["hive_options"] |= {
        "enabled": hive is not None,
        "hive_start_idx": len(prefix.encode()) + (hive["hive_start_idx"] if hive else 0),
    }
    return files


def _uses_categorical_codes(plan: _Plan, source: _Plan) -> bool:
    """A Categorical's codes follow the order in which a process meets the labels."""
    text = json.dumps(plan)
    if not any(name in text for name in ('"ToPhysical"', '"Physical"', '{"Categorical": {"To"')):
        return False
    return '{"Categorical": {"name"' in text or "Categorical" in str(
        _to_query(source).collect_schema()
    )


def _row_wise_step(plan: _Plan) -> _Plan | None:
    ((kind, step),) = plan.items()
    if kind == "MapFunction":
        return step if "Rename" in step["function"] else None
    if kind not in ("Filter", "Select", "HStack"):
        return None
    expressions = [step["predicate"]] if kind == "Filter" else step.get("expr", step.get("exprs"))
    return step if all(map(_is_row_wise, expressions)) else None


def _is_row_wise(expression: Any) -> bool:
    # Polars can judge an expression only once its selectors stand for columns.
    text = json.dumps(_rewrite(expression, "Selector", lambda _: {"Column": ""}))
    return pl.Expr.deserialize(io.StringIO(text), format="json").meta.is_row_separable()


def _find_parquet_scan(plan: _Plan) -> _Plan | None:
    ((kind, step),) = plan.items()
    if kind == "Slice" or (kind == "MapFunction" and "RowIndex" in step["function"]):
        return _find_parquet_scan(step["input"])
    return step if kind == "Scan" and "Parquet" in step["scan_type"] else None


def _to_plan(query: pl.LazyFrame) -> _Plan:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'json' serialization")
        plan = json.loads(query.serialize(format="json"))
    return _rewrite(plan, "IR", lambda resolved: resolved["dsl"])


def _to_query(plan: _Plan) -> pl.LazyFrame:
    return pl.LazyFrame.deserialize(io.StringIO(json.dumps(plan)), format="json")


def _rewrite(tree: Any, kind: str, replace: Callable[[Any], Any]) -> Any:
    """The tree with every node of one kind replaced."""
    if isinstance(tree, list):
        return [_rewrite(item, kind, replace) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.keys() == {kind}:
        return _rewrite(replace(tree[kind]), kind, replace)
    return {key: _rewrite(value, kind, replace) for key, value in tree.items()}
