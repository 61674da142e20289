"""Experiments on a real click log."""
