"""Datasets in memory: loading, splitting and normalisation."""
