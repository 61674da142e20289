"""Bytes, text and tables from paths or data frames; column roles."""
