"""Losses of a network's outputs. Each gives a batch's total, and half of its derivative."""

from dataclasses import dataclass, replace
from typing import Self

from dfda.numerics.arrays import Array, like, namespace

QUANTILE_ROUNDING = 0.01  # the pinball's corner is a parabola this wide, in standard deviations, for L-BFGS's sake


@dataclass(frozen=True)
class Loss:
    """Targets are encoded, so column j carries the factor `scale[j]`, the root of its measure.

    `level` is Huber's threshold, or the quantile. With a `basis` (outputs, columns) the outputs are its coefficients.
    """

    kind: str
    scale: Array = None
    level: float = 0.5
    basis: Array = None
    gaps: bool = False
    weighted: bool = False

    def beside(self, other: Array) -> Self:
        """This loss on the device, and in the precision, of `other`."""
        scale, basis = (item if item is None else like(item, other, other.dtype) for item in (self.scale, self.basis))
        return replace(self, scale=scale, basis=basis)

    def __call__(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """May overwrite `outputs`."""
        if self.basis is not None:
            outputs = outputs @ self.basis
        slope, cofactor = self._classes(outputs, y) if self.kind == "log" else self._residuals(outputs, y)
        if self.weighted:
            slope = slope * weights[:, None]
        total = weights @ cofactor if self.kind == "log" else slope.ravel() @ cofactor.ravel()
        return total, slope if self.basis is None else slope @ self.basis.T

    def _residuals(self, outputs: Array, y: Array) -> tuple[Array, Array]:
        """Two factors whose product is the loss; the first is half of its derivative."""
        xp = namespace(outputs)
        residual = xp.subtract(outputs, y, out=outputs)
        if self.gaps:
            residual = xp.where(xp.isnan(y), 0, residual)
        if self.kind == "squared":
            return residual, residual
        if self.kind == "huber":
            slope = xp.clip(residual, -self.level * self.scale, self.level * self.scale)
            return slope, 2 * residual - slope
        slope = xp.clip(residual / QUANTILE_ROUNDING, -self.level * self.scale, (1 - self.level) * self.scale)
        return slope, 2 * residual - QUANTILE_ROUNDING * slope

    @staticmethod
    def _classes(outputs: Array, y: Array) -> tuple[Array, Array]:
        """Half the derivative, and each row's deviance. `y` is one-hot."""
        logs = log_softmax(outputs)
        return namespace(outputs).exp(logs) - y, -2 * (y * logs).sum(axis=1)


def log_softmax(outputs: Array) -> Array:
    xp = namespace(outputs)
    shifted = outputs - outputs.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
