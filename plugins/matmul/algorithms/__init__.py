"""Each algorithm has its plan, its likely configs and its estimate beside its kernel."""
