"""Distributed functional data analysis."""

from dfda import bases, dashboard, datasets, kernels, metrics, plot
from dfda.bands import ConformalBands
from dfda.calculus import average, derivative
from dfda.converters import from_fdatagrid, to_fdatagrid
from dfda.curves.cutting import cut
from dfda.curves.joining import uncut
from dfda.curves.lagging import lag
from dfda.curves.ragged import from_ragged
from dfda.curves.splits import Blocked
from dfda.curves.stores import open_curves, write_curves
from dfda.curves.tables import from_table
from dfda.engine.cluster import local_cluster
from dfda.errors import ConvergenceError
from dfda.models.anomalies import Anomalies
from dfda.models.linear import FunctionalLinearRegression
from dfda.models.mlp.classifier import FunctionalMLPClassifier
from dfda.models.mlp.regressor import FunctionalMLPRegressor
from dfda.models.pca import FunctionalPCA
from dfda.models.ridge.estimator import FunctionalKernelRidge
from dfda.models.saving import load
from dfda.models.wrapping import TransformedTarget
from dfda.smoothing import smooth
from dfda.validation import cross_validate

__all__ = [
    "Anomalies",
    "Blocked",
    "ConformalBands",
    "ConvergenceError",
    "FunctionalKernelRidge",
    "FunctionalLinearRegression",
    "FunctionalMLPClassifier",
    "FunctionalMLPRegressor",
    "FunctionalPCA",
    "TransformedTarget",
    "average",
    "bases",
    "cross_validate",
    "cut",
    "dashboard",
    "datasets",
    "derivative",
    "from_fdatagrid",
    "from_ragged",
    "from_table",
    "kernels",
    "lag",
    "load",
    "local_cluster",
    "metrics",
    "open_curves",
    "plot",
    "smooth",
    "to_fdatagrid",
    "uncut",
    "write_curves",
]
