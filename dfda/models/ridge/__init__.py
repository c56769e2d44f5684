"""Operator-valued kernel ridge regression: its solvers on row blocks, its tuning and its estimator."""
