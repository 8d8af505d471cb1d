"""One file a command, wiring the layers below."""
