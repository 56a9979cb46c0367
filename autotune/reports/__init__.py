"""Turns results into tables and documents."""
