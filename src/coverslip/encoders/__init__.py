"""One data record a model."""
