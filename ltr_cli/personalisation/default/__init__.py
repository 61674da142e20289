"""The default per-user learner: empirical Bayes on tastes, with evidence from other users."""
