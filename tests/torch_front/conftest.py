import pytest


@pytest.fixture(autouse=True)
def pytorch_on_one_thread(request):
    """On tiny tensors its other threads only spin, which on a busy machine takes most of the tests' time."""
    if request.node.get_closest_marker("torch") is None:
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
