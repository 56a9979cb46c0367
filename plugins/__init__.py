"""The built-in families. Each is an ordinary plugin."""
