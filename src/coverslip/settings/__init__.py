"""Every option, declared once for the flags, `study.toml` and the Python keywords."""
