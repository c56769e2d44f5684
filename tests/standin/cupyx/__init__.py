"""The stand-in for the part of CuPy that mirrors SciPy."""
