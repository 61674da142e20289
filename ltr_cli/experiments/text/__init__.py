"""Text experiments with weak labels."""
