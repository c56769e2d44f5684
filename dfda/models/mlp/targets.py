"""What the network's outputs stand for: curves and scalars, or classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dfda.curves.encoding import Encoder
from dfda.models.base import decode_outputs
from dfda.models.mlp.features import position_order
from dfda.numerics.arrays import Array, like, namespace
from dfda.numerics.losses import Loss, log_softmax
from dfda.numerics.whitening import output_basis
from dfda.records import Record

MOST_OUTPUTS = 128  # wider targets go through this many of their principal components
DEVIATIONS_IN_A_MEDIAN = 1.4826  # of a normal law's absolute deviations


@dataclass
class CurveTargets(Record):
    """`order` sorts the encoder's columns by position. With a `basis`, the outputs are its coefficients."""

    encoder: Encoder
    order: np.ndarray
    kind: str
    level: float
    gaps: bool
    basis: np.ndarray | None = None

    @classmethod
    def of(cls, encoder: Encoder, kind: str, level: float, gaps: bool) -> Self:
        parts = zip(encoder.layout.variables, encoder.scalers, encoder.columns, strict=True)
        order = [columns.start + position_order(variable.grid, scaler.active) for variable, scaler, columns in parts]
        return cls(encoder, np.concatenate(order), kind, level, gaps)

    @property
    def nbytes(self) -> int:
        return self.encoder.nbytes + (0 if self.basis is None else self.basis.nbytes)

    @property
    def width(self) -> int:
        return len(self.order)

    @property
    def n_outputs(self) -> int:
        return len(self.order if self.basis is None else self.basis)

    def adapted(self, y: np.ndarray) -> Self:
        """With what a sample of encoded targets shows: their components, and a spread that outliers do not inflate."""
        level = self.level
        if self.kind == "huber":
            values = (y / self._scale)[~np.isnan(y)]
            level *= min(DEVIATIONS_IN_A_MEDIAN * float(np.median(np.abs(values - np.median(values)))) or 1, 1)
        return replace(self, level=level, basis=output_basis(y, MOST_OUTPUTS) if y.shape[1] > MOST_OUTPUTS else None)

    def loss(self, weighted: bool) -> Loss:
        return Loss(self.kind, self._scale, self.level, None if self.condenses else self.basis, self.gaps, weighted)

    def encode(self, raws: Sequence[Array]) -> Array:
        y = self.encoder.encode(raws)[0]
        return y.take(like(self.order, y), axis=1) if (np.diff(self.order) != 1).any() else y

    def condense(self, y: Array) -> Array:
        """Encoded targets as the loss wants them."""
        return y @ like(self.basis.T, y, y.dtype) if self.basis is not None and self.condenses else y

    def decode(self, outputs: Array, usable: np.ndarray) -> tuple[Array, ...]:
        if self.basis is not None:
            outputs = outputs @ like(self.basis, outputs)
        return decode_outputs(outputs.take(like(np.argsort(self.order), outputs), axis=1), usable, self.encoder)

    @property
    def condenses(self) -> bool:
        """Only a squared loss on whole curves is the same on their coefficients."""
        return self.kind == "squared" and not self.gaps

    @property
    def _scale(self) -> np.ndarray:
        weights = np.concatenate([scaler.weights for scaler in self.encoder.scalers])
        return np.sqrt(weights[self.order]).astype(np.float32)


@dataclass
class ClassTargets(Record):
    """y arrives as the number of each sample's class."""

    width: int
    condenses, nbytes = False, 0

    @property
    def n_outputs(self) -> int:
        return self.width

    def adapted(self, y: np.ndarray) -> Self:
        return self

    def loss(self, weighted: bool) -> Loss:
        return Loss("log", weighted=weighted)

    def encode(self, raws: Sequence[Array]) -> Array:
        return (raws[0][:, None] == namespace(raws[0]).arange(self.n_outputs)).astype(float)

    def condense(self, y: Array) -> Array:
        return y

    def decode(self, outputs: Array, usable: np.ndarray) -> tuple[Array, ...]:
        xp = namespace(outputs)
        return (xp.where(like(usable[:, None], outputs), xp.exp(log_softmax(outputs)), np.nan),)


Targets = CurveTargets | ClassTargets
