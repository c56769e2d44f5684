import numpy as np
import pytest
import xarray as xr
from sklearn import metrics as peer

from dfda import metrics

rng = np.random.default_rng(0)
COORDS = {"station": list("abcdefgh"), "level": [1000.0, 925, 850, 700, 500]}
Y, GUESS, REFERENCE = (xr.DataArray(rng.normal(size=(8, 5)), COORDS, attrs={"units": "K"}) for _ in range(3))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (metrics.rmse, peer.root_mean_squared_error),
        (metrics.mae, peer.mean_absolute_error),
        (metrics.r2, peer.r2_score),
    ],
)
def test_metrics_agree_with_scikit_learn_in_any_layout(ours, theirs, no_compute):
    with no_compute():
        by_level = ours(Y.chunk(station=3), GUESS.isel(station=rng.permutation(8)).T, dim="station")
    np.testing.assert_allclose(by_level, theirs(Y, GUESS, multioutput="raw_values"))
    assert by_level.level.values.tolist() == COORDS["level"]
    assert ours(Y.values, GUESS.values) == pytest.approx(theirs(Y.values.ravel(), GUESS.values.ravel()))


def test_skill_uses_one_mask():
    y, guess, reference = (item.where(rng.random(item.shape) > 0.15) for item in (Y, GUESS, REFERENCE))
    seen = np.isfinite(y + guess + reference).values
    expected = 1 - np.mean((Y - GUESS).values[seen] ** 2) / np.mean((Y - REFERENCE).values[seen] ** 2)
    assert float(metrics.skill(y, guess, reference)) == pytest.approx(expected)
    assert float(metrics.skill(Y, Y, Y.mean("station"))) == 1
    assert metrics.skill(Y, GUESS, Y).isnull()


def test_the_domain_and_latitude_weigh_their_cells():
    widths = np.abs(np.gradient(COORDS["level"]))
    squares = ((Y - GUESS) ** 2).mean("station") @ xr.DataArray(widths, dims="level")
    assert float(metrics.rmse(Y, GUESS, domain="level")) == pytest.approx(np.sqrt(squares / widths.sum()))
    assert float(metrics.r2(Y, GUESS, domain="level")) == pytest.approx(
        1 - squares / (Y.var("station").values @ widths)
    )
    y, guess = (item.rename(level="lat").assign_coords(lat=[-80, -40, 0, 40, 80]) for item in (Y, GUESS))
    expected = abs(y - guess).weighted(np.cos(np.deg2rad(y.lat))).mean("lat")
    np.testing.assert_allclose(metrics.mae(y, guess, dim="lat"), expected)


def test_datasets_are_scored_by_variable():
    scores = metrics.rmse(xr.Dataset({"a": Y, "b": Y[:, 0].drop_vars("level")}), xr.Dataset({"b": 0.0, "a": Y + 2}))
    assert (float(scores.a), scores.a.units) == (pytest.approx(2), "K")
    assert float(scores.b) == pytest.approx(np.sqrt(np.mean(Y.values[:, 0] ** 2)))


def test_device_data(cupy):
    y, guess = (item.copy(data=cupy.asarray(item.values)) for item in (Y, GUESS))
    assert float(metrics.r2(y, guess, domain="level").data) == pytest.approx(
        float(metrics.r2(Y, GUESS, domain="level"))
    )


@pytest.mark.parametrize(
    ("guess", "dim", "message"),
    [
        (GUESS[:5], None, "labels disagree"),
        (GUESS.assign_coords(station=list("abcdefgz")), None, "disagree"),
        (GUESS.assign_attrs(units="degC"), None, "units"),
        (GUESS.expand_dims(member=2), None, "member"),
        (GUESS, "hour", "dim names"),
    ],
)
def test_mismatches_are_errors(guess, dim, message):
    with pytest.raises(ValueError, match=message):
        metrics.rmse(Y, guess, dim)
