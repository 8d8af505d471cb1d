"""The device and the fastest forward pass that it supports."""
