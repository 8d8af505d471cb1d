"""Atomic, keyed files."""
