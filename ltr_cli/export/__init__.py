"""Writes rankers in the formats that serving systems load."""
