"""Per-user adaptation of a global ranker (Wang et al. 2013)."""
