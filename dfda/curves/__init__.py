"""Labelled curves: xarray objects in, plain row blocks out, and labels restored on results."""
