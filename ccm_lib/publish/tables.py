"""Write tables as CSV files in which text stays text, and read them back unchanged."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

# A spreadsheet runs a cell that begins like this, unless it is just a number. Counting the
# apostrophes already there makes the escape reversible.
_FORMULA = re.compile(r"'*(?![+-]?\d+\.?\d*(e[+-]?\d+)?\Z)[=+\-@\t\r]")


def write_table(table: pd.DataFrame, path: Path) -> dict[str, str]:
    """Write ``table``, with an apostrophe before text that a spreadsheet would run as a formula.

    A named index becomes columns; an unnamed one is dropped. Returns each column's type, for
    :func:`read_table`.
    """
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
    if table.columns.nlevels > 1 or table.columns.has_duplicates or table.columns.empty:
        raise ValueError(f"A table needs one row of distinct column names: {list(table.columns)}.")
    categories = dict.fromkeys(table.select_dtypes("category").columns, object)
    table = table.astype(categories).infer_objects()
    types = {name: str(t) if t.kind in "biuf" else "str" for name, t in table.dtypes.items()}
    _map_text(table, types, _escape).to_csv(
        path, index=False, encoding="utf-8", lineterminator="\n"
    )
    return types


def read_table(path: Path, types: Mapping[str, str]) -> pd.DataFrame:
    """Read what :func:`write_table` wrote. Only an empty cell is a missing value."""
    table = pd.read_csv(
        path,
        header=0,
        names=list(types),
        dtype=dict(types),
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
        encoding="utf-8",
    )
    return _map_text(table, types, _unescape).set_axis(list(types), axis="columns")


def _map_text(
    table: pd.DataFrame, types: Mapping[str, str], change: Callable[[Any], str]
) -> pd.DataFrame:
    table = table.copy()
    for name in (name for name, kind in types.items() if kind == "str"):
        table[name] = table[name].map(change, na_action="ignore").astype("str")
    return table.rename(columns=change)


def _escape(value: Any) -> str:
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)


def _unescape(value: str) -> str:
    return value[1:] if value.startswith("'") and _FORMULA.match(value) else value
