"""Experiments on feature vectors, with true labels or simulated clicks."""
