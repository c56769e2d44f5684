import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import dfda
from dfda import plot

DAYS = dfda.cut(dfda.datasets.make_weather(4, 30)[["temperature", "pressure"]].compute(), "time", into="day")
X, Y = dfda.lag(DAYS, DAYS.temperature, "day")
LINEAR = dfda.FunctionalLinearRegression(domain="hour").fit(X, Y)


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_only_a_sample_of_many_curves_is_read():
    read = []

    def block(block_id=None):
        read.append(block_id)
        return np.full((10_000, 24), float(block_id[0]))

    many = xr.DataArray(
        da.map_blocks(block, chunks=((10_000,) * 200, (24,)), meta=np.empty((0, 0))), dims=("n", "hour")
    )
    ax = plot.curves(many, "hour", n=5)
    assert sorted({line.get_ydata()[0] for line in ax.lines}) == sorted(number for number, _ in read)
    assert (len(ax.lines), ax.get_title()) == (5, "5 of 2,000,000 curves")


def test_curves_take_their_labels_and_own_positions_from_the_data():
    assert [ax.get_ylabel() for ax in plot.curves(DAYS, "hour")] == ["temperature [degC]", "pressure [hPa]"]
    casts = xr.DataArray([[3, 1], [4, 5]], {"depth": (("cast", "level"), [[9, 2], [1, 6]])}, ("cast", "level"))
    assert [line.get_xydata().tolist() for line in plot.curves(casts, "depth").lines] == [
        [[2, 1], [9, 3]],
        [[1, 4], [6, 5]],
    ]


def test_a_prediction_with_its_truth_and_band():
    band = dfda.ConformalBands(LINEAR).calibrate(X, Y).predict_interval(X)
    ax = plt.subplots()[1]
    assert plot.prediction(band.isel(station=1, day=2), Y, ax=ax) is ax
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], [band.prediction[1, 2], Y[1, 2]])
    assert ax.get_legend_handles_labels()[1] == ["prediction", "90% simultaneous band", "observed"]
    with pytest.raises(ValueError, match="one curve"):
        plot.prediction(band)


def test_components_are_lines_or_maps():
    pca = dfda.FunctionalPCA(3, domain="hour").fit(X)
    np.testing.assert_array_equal(
        plot.components(pca, variable="pressure").lines[2].get_ydata(), pca.components_.pressure[2]
    )
    fields = dfda.datasets.make_weather(n_days=1, grid=(6, 8)).temperature.compute().transpose("lon", ...)
    pca = dfda.FunctionalPCA(2, domain=("lon", "lat")).fit(fields)
    np.testing.assert_array_equal(plot.components(pca)[1].collections[0].get_array(), pca.components_[1].T)


def test_weight_functions_and_convergence_of_a_network():
    model = dfda.FunctionalMLPRegressor(hidden=(3,), domain="hour", alpha=0.01, max_epochs=5).fit(X.temperature, Y)
    np.testing.assert_array_equal(
        [line.get_ydata() for line in plot.weight_functions(model).lines], model.weight_functions_
    )
    losses = [entry["loss"] for entry in model.report_.history if "loss" in entry and entry["phase"] == "train"]
    assert losses in [list(line.get_ydata()) for line in plot.convergence(model).lines]
    with pytest.raises(ValueError, match="no iterations"):
        plot.convergence(LINEAR)


def test_the_path_the_coefficients_and_the_skill():
    errors, chosen = plot.path(LINEAR).lines
    assert errors.get_xdata()[errors.get_ydata().argmin()] == chosen.get_xdata()[0] == LINEAR.alpha_
    np.testing.assert_array_equal(plot.coefficients(LINEAR)[0].collections[0].get_array(), LINEAR.coef_.pressure)
    skill = dfda.metrics.skill(Y, LINEAR.predict(X), X.temperature, dim=("station", "day"))
    np.testing.assert_array_equal(plot.skill({"linear": skill}).lines[0].get_ydata(), skill)
    assert [bar.get_height() for bar in plot.skill({"a": 0.2, "b": skill[0]}).patches] == [0.2, skill[0]]
