"""``install`` and ``ndtensor run --as-torch``."""

import importlib
import inspect
import itertools
import multiprocessing
import operator
import subprocess
import sys
import typing
import warnings

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as T
from ndtensor.torch._switch import mentions, privates
from tests.serialization.samples import SUFFIXES
from tests.surface import listing
from tests.torch_front.function_table import ROWS
from tests.torch_front.test_functions import agree, run


@pytest.fixture
def switch(monkeypatch):
    """PyTorch's own modules, if another test has imported them, are put aside meanwhile."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "torch"]:
        monkeypatch.delitem(sys.modules, name)
    T.install()
    yield
    T.uninstall()


def test_imports_give_the_very_modules(switch):
    import torch.backends.cudnn as cudnn
    import torch.nn.functional as F
    from torch.distributions.normal import Normal
    from torch.optim.adam import Adam

    assert (F, cudnn, Normal, Adam) == (T.nn.functional, T.backends.cudnn, T.distributions.Normal, T.optim.Adam)
    assert F.__spec__.name == "ndtensor.torch.nn.functional"
    with pytest.raises(ModuleNotFoundError, match=r"torch\.nested"):
        importlib.import_module("torch.nested")


def test_all_is_as_before_once_it_is_undone(request):
    before = dict(vars(xp.Tensor)), list(sys.path), list(sys.meta_path)
    request.getfixturevalue("switch")
    importlib.import_module("torch.onnx.symbolic_helper")
    T.uninstall()
    assert (dict(vars(xp.Tensor)), sys.path, sys.meta_path) == before
    assert not hasattr(T, "onnx") and not hasattr(T.nn, "SyncBatchNorm") and type(T.ones(1).shape) is tuple
    assert (T.arange(2) * 0.5).dtype == T.float64


def test_it_refuses_to_mix_with_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", operator)
    with pytest.raises(RuntimeError, match="imported already"):
        T.install()


@pytest.mark.parametrize("path", mentions.ABSENT)
def test_an_absent_name_can_be_mentioned_and_not_used(switch, path):
    found = operator.attrgetter(f"{path.removeprefix('torch.')}.Anything")(T)

    class Subclass(found):
        field: found[int] | None

    assert not isinstance(T.ones(1), found)
    for use in (found, Subclass, lambda: bool(found)):
        with pytest.raises(NotImplementedError, match=f"^{path}.* is not offered"):
            use()


def test_the_shape_is_a_size_and_a_mask_stays_float32(switch):
    x, mask = T.ones(2, 3), T.tensor([1, 0, 1])
    assert type(x.shape) is T.Size and x.shape[1:].numel() == 3 and T.Tensor(x.shape).shape == (2, 3)
    assert (x + (1.0 - mask) * -1e4).dtype == T.float32


def test_a_recording_from_before_is_not_replayed(request):
    halve, x = xp.jit(lambda x: x / 2), T.arange(3)
    assert [halve(x).dtype for _ in range(3)] == [T.float64] * 3
    request.getfixturevalue("switch")
    assert halve(x).dtype == T.float32


def results(t):
    """Of the operators, methods and keys whose meanings differ without the switch."""
    names = ("bool", "uint8", "int64", "float16", "float32", "float64", "complex64")
    tensors = [t.ones(shape, dtype=getattr(t, name)) for name in names for shape in ((), (2,))]
    functions = [*[getattr(operator, name) for name in ("add", "mul", "truediv", "pow", "mod", "lt", "and_")]]
    functions += [lambda a, b: b * a, lambda a, b: a.div(b), lambda a, b: a.maximum(b), lambda a, b: a.sqrt()]
    functions += [lambda a, b: a.clamp(min=b), lambda a, b: a.where(a == 1, b)]
    functions += [lambda a, b: a.max(b) if isinstance(b, t.Tensor) else a]
    calls = [*itertools.product(functions, tensors, [*tensors, True, 2, 0.3, np.float64(0.3)])]
    x, index, mask = t.arange(48).view(2, 2, 3, 4), t.tensor([2, 0]), t.tensor([[True, False, True], [True] * 3])
    keys = [
        (0, slice(None), index), (t.tensor(1), ..., [1, 3]), (0, None, index - 1), (..., 1, slice(1, None), index),
        (slice(None), 0, index), (1, mask, None, 2), (index // 2, slice(None), 1), t.tensor([0, 1], dtype=t.uint8),
        [[0, 1], [1, 1]], [1, 0],
    ]  # fmt: skip

    def written(x, key):
        x = x.clone()
        x[key] = -x[key]
        return x

    found = []
    for function, *arguments in [*calls, *itertools.product([operator.getitem, written], [x], keys)]:
        try:
            with warnings.catch_warnings(action="ignore"):
                y = function(*arguments)
            found.append((str(y.dtype).removeprefix("torch."), y.tolist()))
        except (RuntimeError, TypeError, NotImplementedError):
            found.append(None)
    return found, len(calls)


@pytest.mark.torch
def test_promotion_and_indexing_are_pytorchs(request):
    import torch

    theirs, count = results(torch)
    request.getfixturevalue("switch")
    pairs = list(zip(results(T)[0], theirs))
    both = [(at, a, b) for at, (a, b) in enumerate(pairs) if a and b and b[0] != "complex32"]
    assert len(both) > 0.7 * len(pairs) and all(a and b for a, b in pairs[count:])
    for at, (our_dtype, ours), (their_dtype, wanted) in both:
        assert our_dtype == their_dtype, at
        np.testing.assert_allclose(ours, wanted, 3e-3 if our_dtype == "float16" else 1e-6, strict=True, err_msg=str(at))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_files_are_written_as_without_it(switch, suffix, tmp_path):
    xp.save({"x": T.arange(6).view(2, 3).clamp(max=4)}, path := tmp_path / f"a{suffix}")
    T.uninstall()
    assert xp.load(path)["x"].tolist() == [[0, 1, 2], [3, 4, 4]]


def test_a_float_stays_an_input_of_a_recording(switch):
    calls = []
    scaled = xp.jit(lambda x, k, factor: calls.append(0) or x * factor + factor * k)
    assert [scaled(T.ones(()), T.tensor(1), factor).item() for factor in (0.5, 2.0, 4.0)] == [1, 4, 8]
    assert len(calls) == 1


def test_the_function_table_gives_the_same_values(request):
    """ndtensor's own formulas use the members that the switch replaces."""
    rows = [row for row in ROWS if "shape" not in row and "size" not in row]
    before = [run(row, T) for row in rows]
    request.getfixturevalue("switch")
    for row, wanted in zip(rows, before):
        try:
            agree(found := run(row, T), wanted, narrow="float32" in str(found[0]), dtypes=False)
        except Exception as error:
            error.add_note(row)
            raise


def test_numpys_functions_give_arrays_and_its_scalars_are_weak(switch):
    x = T.tensor([0.1, 0.3])
    assert type(np.concatenate([x, x])) is np.ndarray and np.where(x > 0, x, 0).std() == pytest.approx(0.1)
    assert (np.float64(0.1) == x).tolist() == [True, False] and not (np.float64(0.1) < x)[0]


def test_a_negative_mask_wraps(switch):
    assert (T.tensor([255, 40], dtype=T.uint8) & -32).tolist() == [224, 32]


def test_private_names_that_libraries_use_are_real(switch):
    import torch.multiprocessing

    xs = [T.ones(1), T.ones(2)]
    T._foreach_addcmul_(xs, xs, T._foreach_pow(2, xs), [1.0, 3.0])
    T._foreach_maximum_(xs, 4.0)
    assert [x.tolist() for x in xs] == [[4], [7, 7]] and not hasattr(T, "_foreach_nothing")
    assert isinstance(T.compile(T.nn.ReLU()), T._dynamo.eval_frame.OptimizedModule)
    assert torch.multiprocessing.Process is multiprocessing.Process and not hasattr(T.jit, "anything")
    assert all(operator.attrgetter(path.removeprefix("torch."))(T) for path in privates.ALIASES)


def test_class_indices_of_uint8_are_no_mask(switch):
    scores, classes = T.randn(3, 3), T.tensor([2, 0, 1])
    assert T.nn.functional.cross_entropy(scores, classes.byte()) == T.nn.functional.cross_entropy(scores, classes)


SCRIPT = """
import sys
import torch
from torch.utils.data import DataLoader, Dataset

class Halves(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        import torch.nn
        return torch.__name__, torch.tensor([at]) / 2

if __name__ == "__main__":
    for context in ("fork", "spawn"):
        (names, values), = DataLoader(Halves(), 2, num_workers=1, multiprocessing_context=context)
        print(*set(names), values.dtype)
    print(*sys.argv[1:], "scipy" in sys.modules)
"""


def test_the_command_reaches_loader_workers(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "ndtensor", "run", "--as-torch", script, "--as-torch", "-x"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["ndtensor.torch float32"] * 2 + ["--as-torch -x False"], done.stderr


def test_a_device_without_a_backend_can_be_named_and_not_used():
    assert T.ones(1).device != T.device("mps") and T.device("meta").type == "meta"
    for use in (lambda: T.ones(1, device="mps"), lambda: T.nn.Linear(1, 1).to("xpu:0"), T.device("meta").__enter__):
        with pytest.raises(ValueError, match="no tensor can be on"):
            use()


@pytest.mark.parametrize("base", [T.Tensor, T.nn.Parameter])
def test_a_subclass_that_would_intercept_functions_is_refused(base):
    class Logged(base):
        @classmethod
        def __torch_function__(cls, *args): ...

    with pytest.raises(NotImplementedError, match="Logged: defines __torch_function__"):
        Logged(T.ones(2))


@pytest.mark.parametrize("part", ["ndtensor", "torch"])
def test_the_annotations_of_public_things_resolve(part):
    failures = []
    for path, thing in listing.entries(part):
        if inspect.isclass(thing) or inspect.isfunction(thing):
            try:
                typing.get_type_hints(thing)
            except NameError as error:
                failures.append(f"{path}: {error}")
    assert not failures, "\n".join(failures)


def test_the_source_of_a_class_is_found():
    classes = [each for module in (T.nn, T.optim, T.distributions, T.utils.data) for each in vars(module).values()]
    for cls in {each.__module__: each for each in classes if inspect.isclass(each)}.values():
        assert f"class {cls.__name__}" in inspect.getsource(cls)
