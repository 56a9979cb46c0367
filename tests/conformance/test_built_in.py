import pytest

import autotune.testing
from autotune.registry import load_registry

REGISTRY = load_registry()


def test_every_plugin_loads():
    assert "pool" in REGISTRY.families
    assert not REGISTRY.faults


@pytest.mark.parametrize("family", REGISTRY.families)
def test_a_built_in_family_conforms(backend, family):
    autotune.testing.check(family, device=backend.name)
