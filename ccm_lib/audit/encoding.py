"""Turn typed columns into numeric features, with statistics of the training rows only."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ccm_lib.audit.tables import TableError
from ccm_lib.audit.target import MIN_COUNT

MAX_FEATURES = 3_000
MAX_ENCODED_CELLS = 40_000_000


@dataclass
class ColumnCode:
    """How one column becomes features: its value or its levels, then whether it is missing.

    A missing number becomes the training mean. A level that is rare or new gives each of the
    column's features its training mean, so that it moves no prediction.
    """

    name: str
    kind: str
    levels: list[str] = field(default_factory=list)
    marks_missing: bool = False
    features: list[str] = field(default_factory=list)
    means: list[float] = field(default_factory=list)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features, with NaN where the training mean belongs."""
        missing = column.isna().to_numpy()
        if self.is_numeric:
            parts = [column.to_numpy(float)]
        else:
            codes = pd.Index(self.levels, dtype="str").get_indexer(column)
            unknown = (codes < 0) & ~(missing & self.marks_missing)
            # Of two levels one indicator says all, and a second would halve its weight.
            first = int(len(self.levels) == 2)
            parts = [np.where(unknown, np.nan, codes == i) for i in range(first, len(self.levels))]
        return np.column_stack(parts + [missing] * self.marks_missing)


@dataclass
class Encoder:
    """The codes of all usable columns."""

    columns: list[ColumnCode]

    @classmethod
    def fit(
        cls,
        X: pd.DataFrame,
        groups: np.ndarray,
        kinds: dict[str, str],
        spellings: dict[str, dict[str, str]],
    ) -> "Encoder":
        """Learn levels and means. What fewer than ten groups share is not learned."""

        def common(mask: pd.Series) -> bool:
            return len(pd.unique(groups[mask.to_numpy(bool)])) >= MIN_COUNT

        codes = []
        for name, kind in kinds.items():
            column, code = X[name], ColumnCode(name, kind)
            if code.is_numeric:
                code.features = [name] * common(column.notna())
            else:
                code.levels = [key for key in sorted(spellings[name]) if common(column == key)]
                shown = code.levels[len(code.levels) == 2 :]
                code.features = [f"{name}: {spellings[name][key]}" for key in shown]
            if code.features:
                code.marks_missing = common(column.isna())
                code.features += [f"{name} (missing)"] * code.marks_missing
                codes.append(code)
        encoder = cls(codes)
        encoder._check(len(X))
        for code in codes:
            code.means = np.nanmean(code.encode(X[code.name]), axis=0).tolist()
        return encoder

    @property
    def kinds(self) -> dict[str, str]:
        """The columns that predicting needs, and their kinds."""
        return {code.name: code.kind for code in self.columns}

    @property
    def sources(self) -> pd.Series:
        """The column that each feature comes from, indexed by feature."""
        return pd.Series({name: code.name for code in self.columns for name in code.features})

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The features of these rows."""
        names = self.sources.index
        matrix, start = np.empty((len(X), len(names)), order="F"), 0
        for code in self.columns:
            block = code.encode(X[code.name])
            matrix[:, start : start + block.shape[1]] = np.where(np.isnan(block), code.means, block)
            start += block.shape[1]
        return pd.DataFrame(matrix, index=X.index, columns=names, copy=False)

    def surprises(self, X: pd.DataFrame) -> list[str]:
        """Ways in which new rows differ from the training rows enough to matter."""
        notes = []
        for code in self.columns:
            column = X[code.name]
            if column.isna().all():
                notes.append(f"“{code.name}” is empty in the new table.")
            elif not code.is_numeric and (count := (~column.dropna().isin(code.levels)).sum()):
                notes.append(
                    f"In {count:,} new rows “{code.name}” has a level that was rare or absent in "
                    "training; it is treated as average."
                )
        return notes

    def _check(self, n_rows: int) -> None:
        names = Counter(name for code in self.columns for name in code.features)
        if names.total() > (limit := min(MAX_FEATURES, MAX_ENCODED_CELLS // n_rows)):
            raise TableError(
                f"With a feature for each category level the table has {names.total():,} features; "
                f"the limit for this many rows is {limit:,}. Merge levels or use the option drop."
            )
        for name, count in names.items():
            if count > 1:
                raise TableError(f"Rename the column {name!r}: an encoded feature has that name.")
