"""Readers of documents, queries and judgments."""
