"""Compile, check, time and search: from a problem to a stored winner."""
