"""YAML, overrides, the base spec and sweep options."""
