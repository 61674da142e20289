"""Shared utilities: errors, option bases, random streams, threads, kernels and atomic writes."""
