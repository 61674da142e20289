"""Result types and run directories; storing, loading and applying every kind of ranker."""
