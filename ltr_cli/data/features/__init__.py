"""Readers of feature files, their cache and their validation."""
