"""What to write in place of a name that NumPy or PyTorch has, and ``ndtensor`` lacks."""

from __future__ import annotations

from ndtensor._interop.counterparts import RENAMED, RENAMED_UFUNCS

INSTEAD = RENAMED | RENAMED_UFUNCS | {
    "array": "asarray", "as_tensor": "asarray", "bool_": "bool", "cat": "concat", "clamp": "clip", "double": "float64",
    "from_numpy": "asarray", "identity": "eye", "log_softmax": "special.log_softmax", "logsumexp": "special.logsumexp",
    "manual_seed": "random.Generator", "mod": "remainder", "ndarray": "Tensor", "norm": "linalg.norm",
    "rand": "random.Generator", "randint": "random.Generator", "randn": "random.Generator", "sigmoid": "special.expit",
    "softmax": "special.softmax", "tensor": "asarray", "unique": "unique_values", "unsqueeze": "expand_dims",
}  # fmt: skip
IN_TORCH = ("nn", "optim", "relu", "torch", "utils")


def advice(name: str) -> str:
    """The end of the error's text, which is empty for a name that is not known."""
    if name in IN_TORCH:
        return "; PyTorch's names need `import ndtensor.torch as torch`"
    return f"; use ndtensor.{INSTEAD[name]}" if name in INSTEAD else ""
