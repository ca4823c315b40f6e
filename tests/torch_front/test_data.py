"""Datasets, samplers, collation and the loader in one process."""

import collections
import copy
import pickle
import types
import warnings

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor.torch.utils import data

Pair = collections.namedtuple("Pair", "left right")


class Rows(list):
    pass


SAMPLES = {
    "int": lambda t, i: i,
    "float": lambda t, i: i / 2,
    "bool": lambda t, i: i > 1,
    "int then float": lambda t, i: i / 2 if i else 0,
    "string": lambda t, i: str(i),
    "array": lambda t, i: np.full((2, 3), i, np.uint8),
    "NumPy scalar": lambda t, i: np.float32(i),
    "tensor": lambda t, i: t.full((2,), i / 2),
    "0-d tensor": lambda t, i: t.tensor(i),
    "tuple": lambda t, i: (np.ones(2) * i, i, "name"),
    "range": lambda t, i: range(i, i + 2),
    "named tuple": lambda t, i: Pair(i, [i, 0.5]),
    "list subclass": lambda t, i: Rows([i, b"x"]),
    "deque": lambda t, i: collections.deque([i, i]),
    "nested dict": lambda t, i: {"a": {"b": (i, t.ones(1))}, "c": "text"},
    "OrderedDict": lambda t, i: collections.OrderedDict(b=i, a=np.int16(i)),
    "defaultdict": lambda t, i: collections.defaultdict(list, a=i),
    "UserDict": lambda t, i: collections.UserDict(a=i),
    "read-only mapping": lambda t, i: types.MappingProxyType({"a": i}),
}


@pytest.fixture
def pytorch():
    return pytest.importorskip("torch")


def described(tree):
    if type(tree).__name__ == "Tensor":
        return str(tree.dtype).removeprefix("torch."), tree.tolist()
    if isinstance(tree, collections.abc.Mapping):
        return type(tree), [(key, described(value)) for key, value in tree.items()]
    if isinstance(tree, collections.abc.Sequence) and not isinstance(tree, str | bytes):
        return type(tree), [described(each) for each in tree]
    return tree


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def stream(library, count):
    class Stream(library.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(count))

        def __len__(self):
            return count

    return Stream()


def table(library):
    return library.utils.data.TensorDataset(library.arange(14.0).view(7, 2), library.arange(7))


DATASETS = {
    "tensors": lambda t, d: table(t),
    "subset": lambda t, d: d.Subset(d.Subset(table(t), [6, 5, -1, 2, 0]), np.array([4, 2, 1])),
    "subset by tensor": lambda t, d: d.Subset(table(t), t.tensor([3, 1, 1])),
    "concatenation": lambda t, d: table(t) + d.Subset(table(t), []) + d.Subset(table(t), [1]),
    "stack": lambda t, d: d.StackDataset(table(t), range(7)),
    "named stack": lambda t, d: d.StackDataset(x=table(t), y=list("abcdefg")),
    "bare tensor": lambda t, d: t.eye(5),
    "stream": lambda t, d: stream(t, 7),
    "chain": lambda t, d: stream(t, 2) + stream(t, 3),
    "empty": lambda t, d: [],
}


@pytest.mark.torch
@pytest.mark.parametrize("batch_size", [3, None])
@pytest.mark.parametrize("name", SAMPLES)
def test_collation_is_pytorchs(pytorch, name, batch_size):
    got, want = (
        described(list(t.utils.data.DataLoader([SAMPLES[name](t, i) for i in range(4)], batch_size)))
        for t in (torch, pytorch)
    )
    assert got == want


@pytest.mark.torch
@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}])
@pytest.mark.parametrize("name", DATASETS)
def test_batches_are_pytorchs(pytorch, name, options):
    got, want = (t.utils.data.DataLoader(DATASETS[name](t, t.utils.data), **options) for t in (torch, pytorch))
    assert len(got) == len(want) and described(list(got)) == described(list(want))


@pytest.mark.parametrize("name", SAMPLES)
def test_collation_leaves_the_samples_alone(name):
    samples = [SAMPLES[name](torch, i) for i in range(3)]
    before = repr(samples)
    data.default_collate(samples)
    assert repr(samples) == before


def test_a_tensor_dataset_gives_copies_in_the_graph(device):
    x = torch.arange(6.0, device=device).view(2, 3).t().requires_grad_()
    ((batch,),) = data.DataLoader(data.TensorDataset(x), batch_sampler=[[2, 0, 2]])
    assert batch.tolist() == [[2, 5], [0, 3], [2, 5]] and batch.is_contiguous()
    batch.mul_(2).sum().backward()
    assert x.grad.tolist() == [[2, 2], [0, 0], [4, 4]] and x[2].tolist() == [2, 5]


def test_subclasses_are_read_through_their_own_methods():
    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    class Bulk(data.TensorDataset):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    assert next(iter(data.DataLoader(Doubled([1, 2, 3], [2, 0]), 2))).tolist() == [6, 2]
    assert next(iter(data.DataLoader(data.Subset(Bulk(torch.ones(5)), [0, 1, 2]), 3))).tolist() == [3, 3, 3]


def test_shuffling_is_seeded_and_new_in_each_epoch():
    def epochs(generator=None):
        loader = data.DataLoader(range(40), 7, shuffle=True, generator=generator)
        return [[i for batch in loader for i in batch.tolist()] for _ in range(2)]

    torch.manual_seed(1)
    first, second = epochs()
    assert sorted(first) == sorted(second) == list(range(40)) and first != second
    torch.manual_seed(1)
    assert epochs(seeded()) == epochs(seeded()) != epochs(seeded(2))
    assert epochs() == [first, second]


def test_samplers_draw_what_they_promise():
    longer = list(data.RandomSampler(range(5), num_samples=12, generator=seeded()))
    assert len(longer) == 12 and sorted(longer[:5]) == sorted(longer[5:10]) == list(range(5))
    again = collections.Counter(data.RandomSampler(range(3), True, 3000, seeded()))
    assert again.total() == 3000 and all(900 < again[i] < 1100 for i in range(3))
    weighted = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 4000, generator=seeded()))
    assert weighted[1] == 0 and 900 < weighted[0] < 1100
    assert sorted(data.WeightedRandomSampler(torch.tensor([1.0, 0, 9]), 2, replacement=False)) == [0, 2]
    subset = list(data.SubsetRandomSampler(range(10, 40), seeded()))
    assert sorted(subset) == list(range(10, 40)) != subset


@pytest.mark.parametrize(("lengths", "want"), [([3, 8], [3, 8]), ([0.3, 0.3, 0.4], [4, 3, 4]), ([11, 0], [11, 0])])
def test_random_split_deals_every_sample_once(lengths, want):
    parts = data.random_split(range(11), lengths, seeded())
    assert [len(part) for part in parts] == want
    assert sorted(i for part in parts for i in part) == list(range(11))


def test_an_epoch_goes_on_after_a_bad_batch_and_never_ends_by_mistake():
    batches = iter(data.DataLoader([[1], [], [3]], None, collate_fn=lambda sample: next(iter(sample))))
    assert next(batches) == 1
    with pytest.raises(RuntimeError, match="StopIteration"):
        next(batches)
    assert list(batches) == [3]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: data.DataLoader([1], 0), "at least 1"),
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), "mutually exclusive"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), "mutually exclusive"),
        (lambda: data.DataLoader([1], None, drop_last=True), "drop_last"),
        (lambda: data.DataLoader([1], prefetch_factor=2), "needs num_workers"),
        (lambda: data.DataLoader([1], num_workers=1, multiprocessing_context="thread"), "must be one of"),
        (lambda: data.DataLoader([1], generator=0), "torch.Generator"),
        (lambda: data.DataLoader([], shuffle=True), "length 0"),
        (lambda: data.DataLoader(iter([1])), "IterableDataset"),
        (lambda: data.DataLoader(stream(torch, 1), shuffle=True), "its own order"),
        (lambda: setattr(data.DataLoader([1]), "batch_size", 2), "cannot be changed"),
        (lambda: data.TensorDataset(torch.ones(2), torch.ones(3)), r"lengths \[2, 3\]"),
        (lambda: data.TensorDataset(np.ones(2)), "as_tensor"),
        (lambda: data.random_split(range(5), [2, 2]), "add up"),
        (lambda: data.random_split(range(5), [6, -1]), "at least 0"),
        (lambda: data.default_collate([np.ones(2), np.ones(3)]), r"sample 1 has \(3,\)"),
        (lambda: data.default_collate([[1], [1, 2]]), "equal size"),
        (lambda: data.default_collate([None]), "collate_fn"),
        (lambda: data.default_collate([np.array(["a"])]), "array of <U1"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        call()


def with_state(state):
    loader = object.__new__(data.DataLoader)
    loader.__setstate__(state)
    return loader


def test_a_pickled_loader_continues_alike():
    loader = data.DataLoader(table(torch), 2, shuffle=True, generator=seeded())
    loader.name = "train"
    list(loader)
    twins = pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)
    assert described(list(twins[0])) == described(list(twins[1])) == described(list(loader))
    assert twins[0].name == "train"


def test_any_field_but_the_dataset_may_be_missing():
    state = data.DataLoader(range(3), 2).__getstate__()
    for key in state.keys() - {"dataset"}:
        loader = with_state({name: value for name, value in state.items() if name != key})
        assert [batch.tolist() for batch in loader] == [[0, 1], [2]]
    assert len(list(with_state({"dataset": range(3)}))) == 3
    with pytest.raises(ValueError, match="newer ndtensor"):
        with_state(state | {"_state_version": 2})


@pytest.mark.skipif(xp.cuda.is_available(), reason="needs a machine with no GPU")
def test_without_a_gpu_a_loader_runs_unpinned_with_one_warning():
    loader = pickle.loads(pickle.dumps(data.DataLoader(range(3), pin_memory=True, pin_memory_device="cuda:1")))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert not any(batch.is_pinned() for _ in range(2) for batch in loader)
    assert len(caught) == 1 and "no usable GPU" in str(caught[0].message) and caught[0].filename == __file__
    assert loader.pin_memory and loader.pin_memory_device == "cuda:1"


@pytest.mark.parametrize("workers", [0, 1])
def test_with_a_gpu_batches_are_pinned_inside_their_containers(gpu, workers):
    samples = [{"pair": Pair(torch.ones(2) * i, str(i))} for i in range(2)]
    (batch,) = data.DataLoader(samples, 2, num_workers=workers, pin_memory=True, pin_memory_device=gpu)
    assert batch["pair"].left.is_pinned() and list(batch["pair"].right) == ["0", "1"]
    assert batch["pair"].left.to(gpu, non_blocking=True).tolist() == [[0, 0], [1, 1]]
    with pytest.warns(UserWarning, match="'cuda:99', which is not a GPU"):
        assert not next(iter(data.DataLoader([1], pin_memory=True, pin_memory_device="cuda:99"))).is_pinned()


def test_a_dataset_on_a_gpu_gives_batches_there(gpu):
    ((batch,),) = data.DataLoader(data.TensorDataset(torch.arange(3, device=gpu)), 3, shuffle=True, pin_memory=True)
    assert batch.device == gpu and sorted(batch.tolist()) == [0, 1, 2]
