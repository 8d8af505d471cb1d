"""Embedding, and feature files as bags."""
