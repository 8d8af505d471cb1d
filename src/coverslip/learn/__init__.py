"""Splits, models, training and the saved predictor."""
