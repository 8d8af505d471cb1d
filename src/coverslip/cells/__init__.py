"""Nuclei: finding them, learning to, and scoring the immune cells around a tumour."""
