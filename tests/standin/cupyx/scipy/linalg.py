import scipy.linalg
from cupy import on_device

solve_triangular = on_device(scipy.linalg.solve_triangular)
