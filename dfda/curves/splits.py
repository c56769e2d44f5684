"""Which samples are held out: for tuning, early stopping, validation and calibration alike."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, check_cv

from dfda.curves.calendars import holds_dates
from dfda.curves.samples import Samples
from dfda.numerics.arrays import priority
from dfda.records import Record

N_FOLDS = 5
HELD_STRETCHES = 4  # one holdout in time takes several stretches, so that training loses no whole season
SEED = 2


class Fold(NamedTuple):
    """Boolean arrays that broadcast against the samples. A sample may be in neither."""

    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Blocked(Record):
    """Hold out stretches of `dim`, and keep their neighbours out of training.

    Parameters
    ----------
    dim
        A sample dimension, or a coordinate along the samples. Stretches follow its sorted labels.
    n_splits
        The number of stretches, each held out once.
    gap
        The labels skipped on each side of a stretch. By default 2% of all labels, and at least one.
    """

    dim: Hashable
    n_splits: int = N_FOLDS
    gap: int | None = None

    def __post_init__(self) -> None:
        if self.n_splits < 2 or (self.gap or 0) < 0:
            raise ValueError(f"Blocked needs n_splits >= 2 and gap >= 0; got {self.n_splits} and {self.gap}.")


def resolve(cv: Any, samples: Samples) -> Any:
    """`cv` with "auto" decided: `Blocked` along time if there is one, and otherwise "random"."""
    if isinstance(cv, int | np.integer):
        return KFold(int(cv))
    if isinstance(cv, list) and cv and all(isinstance(split, tuple | list) and len(split) == 2 for split in cv):
        return check_cv(cv)
    if isinstance(cv, str) and cv == "auto":
        times = [name for name in _times(samples) if _ranks(samples, name).max() + 1 >= N_FOLDS]
        return Blocked(times[0]) if times else "random"
    name = cv.dim if isinstance(cv, Blocked) else cv
    if isinstance(cv, str | Blocked):
        if cv != "random" and _ranks(samples, name).max() < 1:
            raise ValueError(f"cv needs at least two different labels of {name!r}.")
    elif not hasattr(cv, "split"):
        raise ValueError(
            f'cv must be "auto", a coordinate\'s name, dfda.Blocked or a scikit-learn splitter; got {cv!r}.'
        )
    return cv


def folds(cv: Any, samples: Samples, seed: int) -> Iterator[Fold]:
    """The folds of a resolved `cv`. Except under a scikit-learn splitter, each sample is tested once."""
    if isinstance(cv, Blocked):
        ranks = _ranks(samples, cv.dim)
        count = ranks.max() + 1
        n_splits = min(cv.n_splits, count)
        for number in range(n_splits):
            yield _stretches(ranks, [(number * count // n_splits, (number + 1) * count // n_splits)], cv.gap)
    elif isinstance(cv, str):
        draw = _drawn_order(cv, samples, seed)
        for number in range(min(N_FOLDS, draw.max() + 1)):
            yield Fold(draw % N_FOLDS != number, draw % N_FOLDS == number)
    else:
        yield from _splitter_folds(cv, samples)


def holdout(cv: Any, samples: Samples, seed: int, share: float) -> Fold:
    """One fold that tests about `share` of the samples. A scikit-learn splitter gives its first."""
    if isinstance(cv, Blocked):
        ranks = _ranks(samples, cv.dim)
        count = ranks.max() + 1
        n_stretches = int(np.clip(count * share // 5, 1, HELD_STRETCHES))
        length = max(round(count * share / n_stretches), 1)
        ends = [(number + 1) * count // n_stretches for number in range(n_stretches)]
        gap = max(length // 8, 1) if cv.gap is None else cv.gap
        return _stretches(ranks, [(end - length, end) for end in ends], gap)
    if isinstance(cv, str):
        draw = _drawn_order(cv, samples, seed)
        test = draw < max(round((draw.max() + 1) * share), 1)
        return Fold(~test, test)
    return next(_splitter_folds(cv, samples))


def _times(samples: Samples) -> list[Hashable]:
    """The coordinates that tell when a sample is from, dimensions first."""
    coords = samples.labels.coords
    named = ("time", "date", "day", "week", "month", "year")
    times = [
        name
        for name, item in coords.items()
        if item.ndim and (holds_dates(item) or (name in samples.dims and name in named))
    ]
    return sorted(times, key=lambda name: (name not in samples.dims, str(name)))


def _ranks(samples: Samples, name: Hashable) -> np.ndarray:
    """The rank of each sample's label among the distinct ones. Missing labels come last."""
    if name in samples.dims and name not in samples.labels.coords:
        return np.indices(samples.shape, sparse=True)[samples.dims.index(name)]
    if name not in samples.labels.coords:
        known = sorted(map(str, {*samples.dims, *samples.labels.coords}))
        raise ValueError(f"cv names {name!r}, which is not among the samples' dimensions and coordinates: {known}.")
    labels = samples.spread(samples.labels[name].variable.to_base_variable())
    return pd.factorize(labels.ravel(), sort=True, use_na_sentinel=False)[0].reshape(labels.shape)


def _drawn_order(cv: str, samples: Samples, seed: int) -> np.ndarray:
    """For each sample, its place in a shuffle of the samples, or of the labels of the coordinate `cv`."""
    ranks = samples.ids() if cv == "random" else _ranks(samples, cv)
    count = ranks.max() + 1
    places = np.empty(count, np.int64)
    places[np.argsort(priority(np.arange(count), SEED + 16 * seed))] = np.arange(count)
    return places[ranks]


def _stretches(ranks: np.ndarray, stretches: list[tuple[int, int]], gap: int | None) -> Fold:
    count = ranks.max() + 1
    test, near = np.zeros((2, count), bool)
    width = max(round(0.02 * count), 1) if gap is None else gap
    for start, stop in stretches:
        test[start:stop] = near[max(start - width, 0) : stop + width] = True
    if near.all():
        raise ValueError(f"Blocked leaves nothing to train on: {count} labels are too few for a gap of {width}.")
    return Fold(~near[ranks], test[ranks])


def _splitter_folds(splitter: Any, samples: Samples) -> Iterator[Fold]:
    """The splitter sees the samples as rows: time first and the other dimensions by name, each in its given order."""
    times = _times(samples)
    axes = sorted(range(len(samples.dims)), key=lambda axis: (samples.dims[axis] not in times, str(samples.dims[axis])))
    rows = np.arange(samples.size).reshape(samples.shape).transpose(axes).ravel()
    for split in splitter.split(np.empty((samples.size, 0))):
        masks = np.zeros((2, samples.size), bool)
        for mask, chosen in zip(masks, split, strict=True):
            mask[rows[chosen]] = True
        yield Fold(*masks.reshape(2, *samples.shape))
