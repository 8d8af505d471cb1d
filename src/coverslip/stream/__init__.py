"""Slides and patches as batches of tiles, bounded and overlapped."""
