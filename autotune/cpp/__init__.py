"""Writes plans as C++, for programs that have no Python."""
