"""Propensity estimation, click estimators and the offline test."""
