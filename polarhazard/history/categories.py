"""Categorical columns of pandas and Arrow, converted by their labels and never by their codes."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl


def convert_pandas_category(values: Any) -> pl.Series:
    """An Enum if the pandas Series is ordered, and else a Categorical."""
    labels = _format_labels(values.cat.categories.to_series().convert_dtypes())
    codes = pl.Series(values.cat.codes.to_numpy()).replace(-1, None)
    return labels.gather(codes).cast(
        _build_enum([labels]) if values.cat.ordered else pl.Categorical
    )


def convert_arrow_table(table: Any) -> pl.DataFrame:
    """A ``pyarrow.Table``, whose categories become what those of pandas become.

    Polars drops their order, reads numeric labels as numbers, and makes null of the labels that
    the first of several concatenated Enums lacks.
    """
    pyarrow = sys.modules["pyarrow"]
    described = (table.schema.pandas_metadata or {}).get("columns", ())
    declared = {
        each.get("field_name") for each in described if each["pandas_type"] == "categorical"
    }
    categories = {
        field.name: _convert_arrow_dictionary(values)
        for field, values in zip(table.schema, table.columns, strict=True)
        if pyarrow.types.is_dictionary(field.type)
        and (field.type.ordered or field.name in declared)
    }
    frame = pl.DataFrame(table.drop_columns(list(categories)))
    if not categories:
        return frame
    columns = frame.to_dict() | categories
    return pl.DataFrame({name: columns[name] for name in table.column_names})


def merge_enums(dtypes: Iterable[pl.DataType]) -> pl.Enum:
    """The Enum that has the labels of all the Enums among ``dtypes``."""
    return _build_enum([dtype.categories for dtype in dtypes if isinstance(dtype, pl.Enum)])


def _convert_arrow_dictionary(values: Any) -> pl.Series:
    if not values.chunks:
        return pl.Series(dtype=pl.Categorical)
    # Only pandas can decode its extension types, such as the intervals of pd.cut.
    is_pandas_type = getattr(values.type.value_type, "extension_name", "").startswith("pandas.")
    dictionaries = [
        _format_labels(
            chunk.dictionary.to_pandas() if is_pandas_type else pl.Series(chunk.dictionary)
        )
        for chunk in values.chunks
    ]
    labels = pl.concat(
        dictionary.gather(pl.Series(chunk.indices).cast(pl.Int64))
        for dictionary, chunk in zip(dictionaries, values.chunks, strict=True)
    )
    return labels.cast(_build_enum(dictionaries) if values.type.ordered else pl.Categorical)


def _format_labels(labels: Iterable[Any]) -> pl.Series:
    """Each label's text, which does not depend on the others: 1.0 is "1", also beside 2.5."""
    if isinstance(labels, pl.Series) and labels.dtype == pl.String:
        return labels
    return pl.Series(
        [
            None if label is None else str(int(label) if _is_whole_float(label) else label)
            for label in labels
        ],
        dtype=pl.String,
    )


def _is_whole_float(label: Any) -> bool:
    return isinstance(label, float | np.floating) and float(label).is_integer()


def _build_enum(labels: list[pl.Series]) -> pl.Enum:
    return pl.Enum(pl.concat(labels).drop_nulls().unique(maintain_order=True))
