"""Writes a tuned kernel as one C++ header. Its run-time half is cpp/include/selection.h."""
