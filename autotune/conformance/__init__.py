"""A plugin's conformance test, which `autotune check` and `autotune.testing` both run."""

from autotune.conformance.exam import Exam, Focus
from autotune.conformance.report import Report

__all__ = ["Exam", "Focus", "Report"]
