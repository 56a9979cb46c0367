"""A malformed value is refused where it is made, so that the error names the author's line."""

from pathlib import Path

import pytest

from autotune import Device
from autotune.contract.blame import blame
from autotune.registry import load_registry

SAXPY = (Path(__file__).parents[2] / "examples" / "saxpy.py").read_text()
DEVICE = Device("Example GPU", "sm_90", 132, 90, 232448, 52428800)


@pytest.mark.parametrize(
    ("old", "new", "line", "complaint"),
    [
        ("(problem.n,)", "problem.n", 25, "the shape of x must be a tuple of ints"),
        ("(problem.n,)", "(problem.n / 2,)", 25, "the shape of x must be a tuple of ints"),
        ('"float32"', "np.float32", 25, "the dtype of x must be one of"),
        ('"z": vector', '"z": (1,)', 25, "z must be a Tensor"),
        ("np.float32(2)", "2.0", 25, "the scalar a must be a NumPy scalar"),
        ('"z": vector', '"y": Tensor((9,), "float32")', 25, "y works in place"),
        ('"a": np', '"z": np', 25, "z names both a tensor and a scalar"),
        ("kernel, blocks", "kernel, (blocks, 1, 1, 2)", 31, "has 1 to 3 axes"),
        ("Launch(kernel", 'Launch("saxpy"', 31, "must come from Source.kernel"),
        ("kernel, blocks", "kernel, blocks / 1", 31, "must be ints"),
        ("kernel, blocks", "kernel, [blocks]", 31, "must be ints"),
        ('("a", "x", "y", "z", problem.n)', '["a"]', 31, "args must be a tuple"),
        ("problem.n))])", "problem.n))][0])", 31, "must be a list of autotune.Launch"),
        ("problem.n))])", 'problem.n))], {"sums": 4})', 31, "sums must be a Tensor"),
    ],
)
def test_a_mistake_is_named_at_its_line(tmp_path, old, new, line, complaint):
    (tmp_path / "bad.py").write_text(SAXPY.replace(old, new))
    op = load_registry([tmp_path / "bad.py"]).ops["saxpy"]
    with pytest.raises(TypeError, match=complaint) as caught:
        op.tensors(op.samples[0])
        op.default_config(op.samples[0], DEVICE)
    assert f"bad.py:{line}: " in blame(caught.value.with_traceback(caught.tb.tb_next))
