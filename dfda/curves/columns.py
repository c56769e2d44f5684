"""Read a table's text columns as the numbers or times that they spell, or say why that is unsafe."""

from __future__ import annotations

import unicodedata

import numpy as np
import pandas as pd

ISO_TIME = r"\d{4}-\d\d-\d\d(?:[T ]\d\d.*)?"
TIME_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d:?(?:\d\d)?)$"
NUMBER_LIKE = r"""[\s'"=<>~(+\-−–$€£]*[.,]?\d"""
MOST_MARKERS = 3  # beside numbers, this few other words are marks such as "M" for missing or "T" for a trace


def read_labels(column: pd.Series) -> pd.Series:
    """Return a column that names samples. Text stays text, such as station "007", unless it spells times."""
    column = _plain(column)
    return _times(column) if _spells_times(column) else column


def read_values(column: pd.Series) -> pd.Series:
    """Return a column as numbers or times if its text spells them. Categorical text always stays text."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    column = _plain(column)
    if column.dtype != object or is_category:
        return column
    if _spells_times(column):
        return _times(column)
    codes, words = pd.factorize(column)
    numbers = pd.to_numeric(words.str.replace("−", "-"), errors="coerce").to_numpy(float)
    unread = np.isnan(numbers) & (words.str.lower() != "nan")
    if not unread.any():
        return pd.Series(np.append(numbers, np.nan)[codes], column.index, name=column.name)
    if np.mean(words.str.match(NUMBER_LIKE)) >= 0.5 or (not unread.all() and unread.sum() <= MOST_MARKERS):
        row = column.index[np.argmax(codes == np.argmax(unread))]
        raise ValueError(
            f"Column {column.name!r} looks like numbers or times, but row {row} holds {words[unread][0]!r}. Read it "
            "with pandas' na_values=, decimal=, thousands= or to_datetime(format=); or drop it; or keep it as text "
            "with astype('category')."
        )
    return column


def _plain(column: pd.Series) -> pd.Series:
    """Return the column with a NumPy type; text as stripped strings, with NaN for blanks; times in UTC."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.infer_dtype(column) == "boolean":
        return column.astype(float if column.hasnans else getattr(column.dtype, "numpy_dtype", float))
    codes, words = pd.factorize(column)
    words = np.array(
        [unicodedata.normalize("NFC", str(word)).strip() or np.nan for word in words] + [np.nan], dtype=object
    )
    return pd.Series(words[codes], column.index, dtype=object, name=column.name)


def _spells_times(column: pd.Series) -> bool:
    if column.dtype != object:
        return False
    words = pd.Series(column.dropna().unique(), dtype=object)
    return bool(words.size and words.str.fullmatch(ISO_TIME).all())


def _times(column: pd.Series) -> pd.Series:
    codes, words = pd.factorize(column)
    if len(set(words.str.contains(TIME_ZONE))) > 1:
        raise ValueError(f"Column {column.name!r} has times with and without a time zone. Convert it with pandas.")
    times = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce").tz_convert(None)
    if times.hasnans:
        raise ValueError(
            f"Column {column.name!r} holds {words[times.isna()][0]!r}, which is no ISO 8601 time. "
            "Convert it with pandas.to_datetime(format=)."
        )
    return pd.Series(times.take(codes, fill_value=pd.NaT), column.index, name=column.name)
