"""Distributed functional data analysis."""
