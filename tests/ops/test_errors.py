"""Bad input raises the usual Python error, which names the op and the offending values."""

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close

BAD = [
    ("x + xp.ones(4)", ValueError, r"add.*\(2, 3\).*\(4,\)"),
    ("x @ x", ValueError, r"matmul.*\(2, 3\)"),
    ("x & x", TypeError, "bitwise_and.*float64"),
    ("x + 'a'", TypeError, "unsupported operand"),
    ("x * 1j < 1", TypeError, "less.*complex128"),
    ("i.to(xp.int8) + 1000", OverflowError, "add.*1000"),
    ("i + i.to(xp.uint64)", TypeError, "add.*int64.*uint64"),
    ("xp.where(i > 0, i.to(xp.uint8), 300)", OverflowError, "where.*300"),
    ("xp.sum(x, axis=2)", np.exceptions.AxisError, "sum.*axis 2"),
    ("xp.sum(x, axis=(0, -2))", ValueError, "sum.*twice"),
    ("xp.sum(x, axis=0.5)", TypeError, "sum.*0.5"),
    ("xp.max(x[:0])", ValueError, r"max.*\(0, 3\)"),
    ("xp.argmax(x[:0])", ValueError, r"argmax.*\(0, 3\)"),
    ("xp.cumulative_sum(x)", ValueError, "cumulative_sum.*axis"),
    ("xp.var(x, correction=-1)", ValueError, "var.*-1"),
    ("xp.reshape(x, (4, -1))", ValueError, r"reshape.*\(2, 3\).*\(4, -1\)"),
    ("xp.reshape(x.T, 6, copy=False)", ValueError, "reshape.*copy=False"),
    ("xp.concat([x, x.T])", ValueError, r"concat.*\(3, 2\)"),
    ("xp.stack([])", ValueError, "stack.*at least one"),
    ("xp.squeeze(x, 0)", ValueError, r"squeeze.*\(2, 3\)"),
    ("xp.permute_dims(x, (0,))", ValueError, "permute_dims"),
    ("xp.broadcast_to(x, (3,))", ValueError, r"broadcast_to.*\(2, 3\)"),
    ("xp.repeat(x, -1)", ValueError, "repeat.*-1"),
    ("xp.take(x, [5, 6, 7], axis=1)", IndexError, "take.*5"),
    ("x[2]", IndexError, r"index.*2.*\(2, 3\)"),
    ("x[0, 0, 0]", IndexError, "too many"),
    ("x[0.5]", IndexError, "0.5"),
    ("x[x]", IndexError, "float64"),
    ("x[i > 0]", IndexError, "boolean index"),
    ("xp.zeros(-1)", ValueError, "zeros.*negative"),
    ("xp.zeros(2, dtype='text')", TypeError, "zeros.*text"),
    ("xp.zeros(2, device='gpu0')", ValueError, "gpu0.*cpu"),
    ("xp.full(2, 300, dtype=xp.uint8)", OverflowError, "full.*300"),
    ("xp.arange(0, 1, 0)", ValueError, "arange.*step"),
    ("xp.arange(300, dtype=xp.uint8)", OverflowError, "arange.*299"),
    ("xp.astype(x * 1j, xp.float64)", TypeError, "astype.*imaginary"),
    ("xp.linalg.inv(x)", ValueError, "inv.*square"),
    ("xp.linalg.inv(x[:, :2]).tolist()", xp.linalg.LinAlgError, "Singular"),
    ("xp.linalg.solve(x[:, :2], xp.ones(3))", ValueError, r"solve.*\(3,\)"),
    ("xp.linalg.matrix_norm(x, ord=3)", ValueError, "matrix_norm.*3"),
    ("xp.fft.fft(x, n=0)", ValueError, "fft.*at least 1"),
    ("xp.fft.rfft(x * 1j)", TypeError, "rfft.*complex128"),
    ("bool(x)", ValueError, r"any\(\)"),
    ("float(x)", TypeError, r"\(2, 3\)"),
    ("len(x[0, 0])", TypeError, "0-d"),
    ("iter(x[0, 0])", TypeError, "0-d"),
    ("x[None].T", ValueError, "mT"),
    ("x.sum(out=x)", TypeError, "out="),
    ("x.sum(0, axis=1)", TypeError, "not both"),
    ("xp.Tensor(1.5)", TypeError, "sequence"),
    ("xp.linspace(0, 300, 3, dtype=xp.uint8)", OverflowError, "linspace.*300"),
    ("xp.zeros_like('a')", TypeError, "zeros_like.*str"),
    ("xp.full(2, i)", ValueError, r"full.*\(3,\)"),
    ("xp.zeros(2, dtype='f8,,')", TypeError, "zeros.*f8,,"),
    ("x.sum(0, xp.float32)", TypeError, "sum.*keepdim.*float32"),
    ("x.var(0, 2)", TypeError, "var.*unbiased.*2"),
    ("x[:1, :1].view()", TypeError, "view.*lengths"),
    ("x.reshape(6, shape=6)", TypeError, "reshape.*once"),
    ("x.size(0.5)", TypeError, "size.*0.5"),
    ("x.storage()[[0, 1]]", TypeError, "storage.*integer"),
]
FAILED_WRITES = [
    ("x += xp.ones((2, 2, 3))", ValueError),
    ("x *= 1j", TypeError),
    ("i /= 2", TypeError),
    ("i += 0.5", TypeError),
    ("i **= 1 - i", ValueError),
    ("i.sin_()", TypeError),
    ("x[0] = xp.zeros(2)", ValueError),
    ("x[0, [0, 7]] = 0", IndexError),
    ("x[0] = 1j", TypeError),
    ("x[0] = 'a'", TypeError),
    ("i[:] = [0, 2**70, 0]", OverflowError),
    ("i.view(xp.uint8)[:2] = [1, 300]", OverflowError),
    ("i[:] = [xp.zeros((), requires_grad=True), 0, 0]", TypeError),
    ("x[0] = [0, 1j, 0]", TypeError),
    ("i[:] = xp.zeros(3, requires_grad=True)", TypeError),
    ("x[0].expand(2, 3).add_(1)", ValueError),
    ("x[0].expand(2, 3)[0] += 1", ValueError),
    ("x.as_strided((2, 2), (1, 1)).zero_()", ValueError),
]


@pytest.fixture
def scope(device):
    with xp.device(device):
        yield {"xp": xp, "x": xp.ones((2, 3)), "i": xp.arange(3)}


@pytest.mark.parametrize(("code", "error", "message"), BAD, ids=[row[0] for row in BAD])
def test_bad_input(code, error, message, scope):
    with pytest.raises(error, match=message):
        eval(code, scope)


@pytest.mark.parametrize(("code", "error"), FAILED_WRITES, ids=[row[0] for row in FAILED_WRITES])
def test_a_failed_write_changes_nothing(code, error, scope):
    with pytest.raises(error):
        exec(code, scope)
    close(scope["x"], np.ones((2, 3)))
    close(scope["i"], [0, 1, 2])
