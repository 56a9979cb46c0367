"""The search over one space of configs. It knows nothing of kernels or devices.

Its modules import Optuna, so commands load them only when there is something to search.
"""
