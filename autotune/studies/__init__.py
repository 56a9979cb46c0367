"""Searches on disk: Optuna journals, and spaces that were measured in full."""
