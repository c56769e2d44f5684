import numpy as np
import pytest
import xarray as xr
from sklearn.model_selection import TimeSeriesSplit

from dfda import Blocked
from dfda.curves.samples import Samples
from dfda.curves.splits import folds, holdout, resolve

LABELS = xr.Dataset(
    coords={"station": list("dbcafe"), "day": xr.date_range("2000", periods=100), "region": ("station", list("xxyyzz"))}
)


def masks(cv, labels=LABELS, dims=("station", "day")):
    samples = Samples(labels, dims)
    return [
        [xr.DataArray(np.broadcast_to(mask, samples.shape), {dim: labels[dim] for dim in dims}) for mask in fold]
        for fold in folds(resolve(cv, samples), samples, 0)
    ]


def test_blocked_folds_test_each_day_once_and_leave_a_gap():
    found = masks("auto")
    assert (sum(test.astype(int) for _, test in found) == 1).all()
    train, test = (np.flatnonzero(mask.values[0]).tolist() for mask in found[1])
    assert test == list(range(20, 40))
    assert train == [*range(18), *range(42, 100)]


def test_a_coordinate_holds_out_whole_labels():
    assert sorted("".join(LABELS.region[test.all("day")].values) for _, test in masks("region")) == ["xx", "yy", "zz"]


def test_a_splitter_sees_time_first():
    for train, test in masks(TimeSeriesSplit(4)):
        assert LABELS.day[train.any("station")].max() < LABELS.day[test.any("station")].min()


@pytest.mark.parametrize("cv", ["auto", "random", "station"])
def test_folds_do_not_depend_on_layout(cv):
    turned = masks(cv, LABELS.isel(day=slice(None, None, -1), station=[2, 0, 1, 5, 4, 3]), ("day", "station"))
    assert all((ours[1] == theirs[1]).all() for ours, theirs in zip(masks(cv), turned, strict=True))


def test_one_holdout_spreads_over_time():
    train, test = (mask[0] for mask in holdout(Blocked("day"), Samples(LABELS, ("station", "day")), 0, 0.2))
    assert test.reshape(4, 25).sum(axis=1).tolist() == [5] * 4
    assert not (train[1:] & test[:-1]).any()


@pytest.mark.parametrize(
    ("cv", "message"), [(Blocked("hour"), "hour"), (0.2, "cv must be"), (Blocked("day", gap=100), "nothing")]
)
def test_bad_splits(cv, message):
    with pytest.raises(ValueError, match=message):
        masks(cv)
