"""Sweeps: a grid of specs, run in parallel into one directory, with resumption."""
