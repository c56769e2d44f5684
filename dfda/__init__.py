"""Distributed functional data analysis."""

from dfda import bases, dashboard, datasets, kernels
from dfda.curves.anomalies import Anomalies
from dfda.curves.cutting import cut
from dfda.curves.joining import uncut
from dfda.curves.lagging import lag
from dfda.curves.ragged import from_ragged
from dfda.curves.splits import Blocked
from dfda.curves.stores import open_curves, write_curves
from dfda.curves.tables import from_table
from dfda.engine.cluster import local_cluster
from dfda.errors import ConvergenceError
from dfda.models.mlp.classifier import FunctionalMLPClassifier
from dfda.models.mlp.regressor import FunctionalMLPRegressor
from dfda.models.ridge.estimator import FunctionalKernelRidge
from dfda.models.saving import load

__all__ = [
    "Anomalies",
    "Blocked",
    "ConvergenceError",
    "FunctionalKernelRidge",
    "FunctionalMLPClassifier",
    "FunctionalMLPRegressor",
    "bases",
    "cut",
    "dashboard",
    "datasets",
    "from_ragged",
    "from_table",
    "kernels",
    "lag",
    "load",
    "local_cluster",
    "open_curves",
    "uncut",
    "write_curves",
]
