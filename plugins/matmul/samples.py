"""Small, awkward problems. Between them, every algorithm is accepted."""

from autotune.plugins.matmul.problems import Matmul

SAMPLES = (
    Matmul(m=136, n=72, k=264, layout="nt", dtype="float16", bias=True, activation="gelu"),
    Matmul(batch=(2,), m=72, n=136, k=72, layout="tn", residual=True, y_pitch=160),
    # Slices, of which B is broadcast along the first axis.
    Matmul(
        batch=(2, 3),
        m=19,
        n=21,
        k=67,
        layout="tt",
        a_strides=(4711, 1543, 23),
        b_strides=(0, 1500, 70),
        dtype="bfloat16",
    ),
    Matmul(batch=(3,), m=260, n=10, k=10, dtype="float16", bias=True, activation="relu"),
    Matmul(batch=(2,), m=1, n=264, k=1096, dtype="tf32", bias=True),
    Matmul(m=37, n=1, k=4104, dtype="float64", residual=True, activation="silu"),
    Matmul(batch=(2,), m=13, n=40, k=3, dtype="float16", batch_norm=True),
)
