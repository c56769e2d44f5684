"""`Concurrent` on one variable: exact, from one small system at each point, gathered in a stream."""

from typing import Any

import numpy as np

from dfda.curves.survey import Rows
from dfda.kernels import Concurrent, Kernel
from dfda.models.ridge.binding import chosen_inputs, terms_of
from dfda.models.ridge.problem import Problem, Solution, relative
from dfda.numerics import lattice
from dfda.numerics.arrays import pieces, to_host

MOST_NODES = 1200


def is_pointwise(kernel: Kernel, inputs: Any) -> bool:
    """Whether the kernel is one `Concurrent` on one variable."""
    first, *others = terms_of(kernel)
    return not others and isinstance(first.operator, Concurrent) and len(chosen_inputs(first.operator, inputs)) == 1


def solve_on_lattice(problem: Problem, kernel: Kernel, alphas: np.ndarray) -> Solution | None:
    """None if the length scale is so short that the lattice would outnumber the curves."""
    (term,) = terms_of(kernel)
    assert isinstance(term.operator, Concurrent)
    columns, scale = (table[:, 0] for table in problem.columns.concurrent(term.operator))
    rows, resources = problem.rows, problem.resources
    if (
        8 * problem.n_rows * (problem.columns.slices[-1].stop + len(columns))
        < resources.budget * resources.n_workers / 4
    ):
        rows = rows.persist()
    nodes = lattice.nodes_around(rows.map(find_nodes, columns, scale).reduce(np.union1d))
    if len(nodes) > max(min(problem.n_rows, MOST_NODES), 128):
        return None
    weights, squares = np.empty((len(alphas), len(columns), len(nodes))), np.zeros(2)
    for points in pieces(len(columns), problem.gram_bytes // (8 * len(nodes) ** 2)):
        gram, right = to_host(rows.map(gather_lattice, columns[points], scale[points], points, nodes).sum())
        for own, alpha in zip(weights, alphas, strict=True):
            matrix = gram + alpha / (term.weight * lattice.NORM) * np.eye(len(nodes))
            own[points] = np.linalg.solve(matrix, right)[..., 0]
            squares += [np.sum((matrix @ own[points, :, None] - right) ** 2), np.sum(right**2)]
        problem.report(points.stop / len(columns), problem.n_rows, residual=relative(squares))
    problem.require_converged(relative(squares), 1, alphas.min())
    return Solution("lattice", relative(squares), 1, lattice=lattice.Lattice(columns, scale, nodes, weights))


def find_nodes(rows: Rows, columns: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return lattice.occupied_cells(lattice.positions(rows.x, columns, scale))


def gather_lattice(rows: Rows, columns: np.ndarray, scale: np.ndarray, points: slice, nodes: np.ndarray) -> tuple:
    return lattice.normal_equations(lattice.positions(rows.x, columns, scale), rows.y[:, points].T.copy(), nodes)
