"""One or more cases for each differentiable op, and a list of the public functions that have no derivative."""

from tests.op_table import elementwise, fft, linalg, numpy_names, special, statistical, structure

CASES = [*elementwise.CASES, *structure.CASES, *statistical.CASES, *linalg.CASES, *fft.CASES, *numpy_names.CASES]
CASES += special.CASES

INTEGER_OR_BOOLEAN = [
    "all", "any", "argmax", "argmin", "argsort", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "count_nonzero", "equal", "greater", "greater_equal", "isfinite", "isin",
    "isinf", "isnan", "less", "less_equal", "linalg.matrix_rank", "logical_and", "logical_not", "logical_or",
    "logical_xor", "nonzero", "not_equal", "searchsorted", "signbit", "allclose", "argwhere", "array_equal", "digitize",
    "flatnonzero", "isclose", "isneginf", "isposinf", "nanargmax", "nanargmin",
]  # fmt: skip

CONSTANT = [
    "special.bernoulli",
    "special.zetac",
    "empty",
    "empty_like",
    "eye",
    "fft.fftfreq",
    "fft.rfftfreq",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

NOT_OPS = [
    "__array_namespace_info__", "broadcast_shapes", "can_cast", "compute", "empty_cache", "finfo", "fuse",
    "cond", "jit", "map_blocks", "map_overlap", "scan", "vmap", "while_loop",
    "get_default_device", "load", "save",
    "get_default_dtype", "get_num_threads", "grad", "hessian", "hvp", "iinfo", "is_grad_enabled", "isdtype", "jacobian",
    "jvp", "result_type", "set_default_device", "set_default_dtype", "set_num_threads", "value_and_grad", "vjp",
]  # fmt: skip
