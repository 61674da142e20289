"""Logging policies and the click simulator."""
