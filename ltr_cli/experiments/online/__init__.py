"""Online experiments: learners serve the simulated sessions that they learn from."""
