"""Personalisation experiments."""
