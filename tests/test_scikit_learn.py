import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dfda
from dfda.kernels import Gaussian

ESTIMATORS = [
    dfda.FunctionalPCA(),
    dfda.FunctionalLinearRegression(),
    dfda.FunctionalKernelRidge(Gaussian(2.0), alpha=0.1),
    dfda.FunctionalMLPRegressor(hidden=(8,), alpha=1e-3, max_epochs=40),
    dfda.FunctionalMLPClassifier(hidden=(8,), alpha=1e-3, max_epochs=40),
]


def inapplicable(estimator):
    reason = (
        "Weights scale the loss only, whereas repeated curves also move the standardization and the starting point."
    )
    return {"check_sample_weight_equivalence_on_dense_data": reason} if "MLP" in type(estimator).__name__ else {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=inapplicable)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS[1:], ids=lambda estimator: type(estimator).__name__)
def test_a_grid_search_over_a_pipeline_finds_the_component_that_matters(estimator):
    scores = np.random.default_rng(0).normal(size=(120, 2))
    X = scores * [3, 1] @ np.cos(np.outer([1, 2], np.linspace(0, np.pi, 20)))
    y = scores[:, 1] > 0 if isinstance(estimator, dfda.FunctionalMLPClassifier) else scores[:, 1]
    pipeline = make_pipeline(dfda.FunctionalPCA(), estimator)
    search = GridSearchCV(pipeline, {"functionalpca__n_components": [1, 2]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"functionalpca__n_components": 2}
    assert search.best_score_ > 0.85
