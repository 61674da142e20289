"""Losses, objectives, models, the training loop and stored rankers."""
