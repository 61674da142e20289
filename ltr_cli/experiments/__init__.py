"""Dispatch by kind of experiment, and one package for each kind."""
