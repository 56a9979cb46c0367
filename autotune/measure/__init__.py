"""Checks and times candidates. `evaluator` is the way in."""
