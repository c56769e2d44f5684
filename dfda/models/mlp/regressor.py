"""The functional MLP for scalar and curve targets."""

from collections.abc import Sequence
from typing import Any, cast

from dfda.curves.encoding import Encoder
from dfda.curves.survey import Survey
from dfda.models.base import Regressor, require_choice
from dfda.models.mlp.base import FunctionalMLP, NetworkJob, require_positive
from dfda.models.mlp.targets import CurveTargets


class FunctionalMLPRegressor(FunctionalMLP, Regressor):
    """A multi-layer perceptron whose first layer integrates curves (Rossi, Conan-Guez and Fleuret, 2002).

    A functional neuron maps a curve g to T(b + ∫ w g dμ). Training minimizes the sum of the curves'
    integrated losses, plus `alpha` times the sum of the squared weights.

    Parameters
    ----------
    hidden
        The width of each hidden layer. The first is the functional one.
    domain
        The dimensions that the curves run along.
    weight_function
        A `BSpline`, `Fourier` or `Network` from `dfda.bases`, or a dict of them by variable.
        By default, B-splines sized from the grid.
    activation
        "tanh", "logistic", "relu" or "gelu".
    alpha
        The penalty, a sequence of them to choose from under `cv`, or "auto".
    roughness
        Adds this multiple of the weight functions' squared second derivatives to what `alpha` penalizes.
    loss
        "squared", "huber" or "quantile".
    quantile
        The quantile that `loss="quantile"` predicts, between 0 and 1.
    huber_delta
        Where Huber's loss turns from squared to linear, in robust standard deviations of y.
    solver
        "lbfgs", "stochastic", or "auto" for L-BFGS on up to 2,048 curves.
    max_epochs
        The most passes of the stochastic solver, or iterations of L-BFGS.
    batch_size, learning_rate
        Of the stochastic solver. A batch is shared out over the shards.
    n_shards
        The number of blocks that training works on side by side.
    gaps
        "fill" gives gaps in X their conditional mean. "skip" averages over the observed points only.
    measure, standardize, min_observed, grid, cv, device, memory, checkpoint, storage_options, progress, random_state
        As for every estimator.

    Attributes
    ----------
    alpha_ : float
        The penalty that was used.
    weight_functions_ : xarray.DataArray or xarray.Dataset
        Each functional neuron's w, on the domain of X.
    report_ : Report
        What the fit did.
    """

    loss: str
    quantile: float
    huber_delta: float

    def __init__(
        self,
        hidden: int | Sequence[int] = (64, 64),
        *,
        domain: Any = None,
        weight_function: Any = None,
        activation: str = "tanh",
        alpha: float | Sequence[float] | str = "auto",
        roughness: float = 0.0,
        loss: str = "squared",
        quantile: float = 0.5,
        huber_delta: float = 0.25,
        solver: str = "auto",
        max_epochs: int | None = None,
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        n_shards: int | None = None,
        measure: Any = None,
        standardize: bool = True,
        gaps: str = "fill",
        min_observed: float = 0.0,
        grid: Any = None,
        cv: Any = "auto",
        device: str | None = None,
        memory: str | int | None = None,
        checkpoint: Any = None,
        storage_options: dict[str, Any] | None = None,
        progress: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    @property
    def targets_(self) -> Encoder:  # type: ignore[override]
        return cast(CurveTargets, self.design_.targets).encoder

    def _job(self, X: Any, y: Any) -> NetworkJob:
        require_choice("loss", self.loss, ("squared", "huber", "quantile"))
        require_positive("huber_delta", self.huber_delta)
        require_positive("quantile", self.quantile)
        if self.quantile >= 1:
            raise ValueError(f"quantile must lie between 0 and 1; got {self.quantile!r}.")
        return super()._job(X, y)

    def _targets(self, job: NetworkJob, survey: Survey) -> CurveTargets:
        assert survey.targets is not None
        level = self.huber_delta if self.loss == "huber" else self.quantile
        return CurveTargets.of(survey.targets, self.loss, float(level), bool(survey.target_gaps))
