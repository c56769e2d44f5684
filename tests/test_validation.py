import numpy as np
import pytest
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import dfda
from dfda import FunctionalLinearRegression as Linear

DAYS = dfda.cut(dfda.datasets.make_weather(5, 61)[["temperature", "pressure"]].compute(), "time", into="day")
X, Y = dfda.lag(DAYS, DAYS.temperature, "day")
MODEL = Linear(1.0, domain="hour")


def test_folds_by_station_are_fits_without_that_station():
    result = dfda.cross_validate(MODEL, X, Y.isel(station=[3, 1, 4, 0, 2]), cv="station")
    assert not hasattr(MODEL, "report_")
    for station in range(5):
        model = Linear(1.0, domain="hour").fit(X.drop_sel(station=station), Y.drop_sel(station=station))
        x, y, held = X.sel(station=[station]), Y.sel(station=[station]), result.sel(station=[station])
        xr.testing.assert_allclose(held.prediction, model.predict(x))
        scores = result.sel(fold=held.held_out_in.values[0, 0])
        assert float(scores.rmse) == pytest.approx(float(np.sqrt(((model.predict(x) - y) ** 2).mean())))
        assert float(scores.r2) == pytest.approx(model.score(x, y))


@pytest.mark.parametrize("cv", ["auto", KFold(3, shuffle=True, random_state=0)])
def test_no_fitted_step_sees_held_out_samples(cv):
    seen = []

    class Spy(BaseEstimator):
        def fit(self, X, y=None):
            curves = X.temperature if isinstance(X, xr.Dataset) else X
            seen.append(curves.reset_coords(drop=True).notnull().any("hour").reindex_like(Y, fill_value=False))
            return self

        def transform(self, X):
            return X

        inverse_transform = transform

    result = dfda.cross_validate(dfda.TransformedTarget(make_pipeline(Spy(), MODEL), Spy()), X, Y, cv=cv)
    assert len(seen) == 2 * result.sizes["fold"]
    for number, used in enumerate(seen):
        assert used.any()
        assert not (used & (result.held_out_in == number // 2)).any()
    xr.testing.assert_allclose(result, dfda.cross_validate(MODEL, X, Y, cv=cv))
    errors = ((result.prediction - Y) ** 2).mean("hour")
    np.testing.assert_allclose([errors.where(result.held_out_in == i).mean() ** 0.5 for i in result.fold], result.rmse)


def test_anomalies_are_refitted_and_undone_in_each_fold(tmp_path):
    model = dfda.TransformedTarget(make_pipeline(dfda.Anomalies(), MODEL), dfda.Anomalies())
    result = dfda.cross_validate(model, X, Y, cv=dfda.Blocked("day", n_splits=2, gap=3))
    x, y, new = X.isel(day=slice(27)), Y.isel(day=slice(27)), X.isel(day=slice(30, None))
    of_x, of_y = dfda.Anomalies().fit(x), dfda.Anomalies().fit(y)
    inner = Linear(1.0, domain="hour").fit(of_x.transform(x), of_y.transform(y))
    expected = of_y.inverse_transform(inner.predict(of_x.transform(new)))
    xr.testing.assert_allclose(result.prediction.isel(day=slice(30, None)), expected)
    model.fit(x, y).save(tmp_path / "model")
    xr.testing.assert_allclose(dfda.load(tmp_path / "model").predict(new), expected)
    assert model.score(x, y) > 0.5


def test_anomalies_are_saved(tmp_path):
    anomalies = dfda.Anomalies(window=11).fit(X)
    anomalies.save(tmp_path / "anomalies")
    xr.testing.assert_identical(dfda.load(tmp_path / "anomalies").transform(X), anomalies.transform(X))


def test_lazy_data_gives_a_lazy_result():
    result = dfda.cross_validate(MODEL, X.chunk(day=25), Y.chunk(station=2), cv=dfda.Blocked("day", 2))
    assert result.prediction.chunks is not None
    xr.testing.assert_allclose(result, dfda.cross_validate(MODEL, X, Y, cv=dfda.Blocked("day", 2)))


def test_plain_arrays_agree_with_scikit_learn():
    x, y, cv = X.temperature.values[0], Y.values[0], KFold(3, shuffle=True, random_state=0)
    np.testing.assert_allclose(
        dfda.cross_validate(Ridge(), x, y, cv).prediction, cross_val_predict(Ridge(), x, y, cv=cv)
    )
    labels, model = np.where(y[:, 0] > np.median(y[:, 0]), "warm", "cold"), LogisticRegression(solver="liblinear")
    np.testing.assert_allclose(
        dfda.cross_validate(model, x, labels, cv).accuracy, cross_val_score(model, x, labels, cv=cv)
    )
    onward = dfda.cross_validate(Ridge(), x, y[:, 0], TimeSeriesSplit(3))
    assert (onward.prediction.isnull() == (np.arange(60) < 15)).all()


def test_several_targets_and_a_pca_step():
    model = make_pipeline(dfda.FunctionalPCA(5, domain="hour"), Linear(0.1, domain=("component", "hour")))
    result = dfda.cross_validate(model, X, xr.Dataset({"curve": Y, "peak": Y.max("hour")}), cv="station")
    assert (result.curve_prediction.dims, result.peak_prediction.dims) == (Y.dims, ("station", "day"))
    assert min(result.curve_r2.mean(), result.peak_r2.mean()) > 0


def test_targets_at_their_own_positions():
    rng = np.random.default_rng(0)
    at, size = np.sort(rng.random((60, 30))), rng.normal(size=(60, 1))
    x = xr.DataArray(size * (1 + at), {"depth": (("cast", "level"), at)}, ("cast", "level"))
    result = dfda.cross_validate(Linear(1e-3, domain="depth"), x, 2 * x, cv=2)
    assert result.prediction.dims == x.dims
    assert result.r2.min() > 0.99


def test_default_folds_foresee_the_later_error_where_shuffled_ones_do_not():
    rng = np.random.default_rng(0)
    slow = np.fft.irfft(np.fft.rfft(rng.normal(size=(61, 1800))) * np.exp(-((np.fft.rfftfreq(1800) * 25) ** 2))).T
    slow /= slow.std()
    day = xr.date_range("2001-01-01", periods=1800)
    x = xr.DataArray(slow[:, :60], {"day": day, "level": range(60)})
    y = x[:, 0].drop_vars("level") + slow[:, 60]
    model, early, late = Linear(1e-3, domain="level"), slice(900), slice(900, None)
    later = float(dfda.metrics.rmse(y[late], Linear(1e-3, domain="level").fit(x[early], y[early]).predict(x[late])))
    blocked, shuffled = (
        float(dfda.metrics.rmse(y[early], dfda.cross_validate(model, x[early], y[early], cv=cv).prediction))
        for cv in ("auto", KFold(5, shuffle=True, random_state=0))
    )
    assert blocked == pytest.approx(later, rel=0.25)
    assert shuffled < 0.6 * later
