"""Stands in for RMM, without which dfda refuses GPU workers."""
