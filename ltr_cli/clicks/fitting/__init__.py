"""Estimation and evaluation of click models on aggregated counts."""
