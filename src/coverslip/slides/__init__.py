"""Slide formats, tissue and tiles."""
