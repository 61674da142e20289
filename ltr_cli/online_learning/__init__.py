"""Learners that rank while they learn, and the comparison of two rankers on live traffic."""
