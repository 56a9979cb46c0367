from dataclasses import dataclass

import pytest

from autotune.store import shipped_store


@pytest.fixture(autouse=True)
def fresh_dynamo():
    import torch

    import autotune.torch  # noqa: F401 (a bare checkout has no entry point)

    torch.compiler.reset()


@pytest.fixture
def device(backend):
    """A device for which results ship, so that its dense layers go to the kernels."""
    with shipped_store().update(backend.device):
        return "cuda" if backend.device.is_gpu else "cpu"


@pytest.fixture
def gpu_with_results(gpu):
    with shipped_store().update(gpu.device):
        return gpu


@dataclass
class Rewritten:
    function: object
    rows: list

    def __call__(self, *inputs):
        return self.function(*inputs)

    @property
    def fused(self):
        """What each of our kernels took in."""
        return [" ".join(row.fused) for row in self.rows if row.config]


@pytest.fixture
def rewritten():
    """Runs a model's graph as the pass leaves it, without the time that Inductor takes."""
    import torch

    from autotune.torch.compile.inductor import rewrite_only
    from autotune.torch.compile.rows import Explanation

    def rewrite(model, **options):
        rows = Explanation()
        compiled = torch.compile(
            model, backend=lambda graph, inputs: rewrite_only(graph, inputs, rows), **options
        )
        return Rewritten(compiled, rows)

    return rewrite
