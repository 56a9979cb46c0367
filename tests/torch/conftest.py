from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py", "*/test_*.py"]


@pytest.fixture(autouse=True)
def seeded_and_exact():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)  # the tensors are tiny, and parallel test runs share the cores
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.backends.cudnn.allow_tf32 = True


@pytest.fixture
def device(backend):
    return "cuda" if backend.device.is_gpu else "cpu"


@pytest.fixture
def ops_run():
    """Calls a function, and counts the operators that PyTorch dispatches, by name."""
    from collections import Counter

    from torch.utils._python_dispatch import TorchDispatchMode

    def run(function, *args):
        counts = Counter()

        class Counting(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                result = op(*args, **kwargs or {})
                counts[op.name().split("::")[1].split(".")[0]] += 1
                return result

        with Counting():
            function(*args)
        return counts

    return run
