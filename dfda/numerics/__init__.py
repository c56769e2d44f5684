"""Algorithms on plain blocks of NumPy or CuPy. Nothing here imports Dask or xarray."""
