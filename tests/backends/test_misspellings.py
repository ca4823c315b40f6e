"""A backend class that defines something close to a kernel's name gets a warning."""

import warnings

import pytest

from ndtensor.backend import StandardBackend, backend_names, get_backend
from ndtensor.backend._kernels import KERNELS, offers


def warnings_for(*names, base=StandardBackend):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        type("Mine", (base,), {name: lambda self: None for name in names})
    return [str(each.message) for each in caught]


MEANT = {
    "linalg_svdd": "linalg_svd", "max_poll": "max_pool", "sum_": "sum", "maxpool": "max_pool", "summ": "sum",
    "matmull": "matmul", "cumulative_smu": "cumulative_sum", "special_erff": "special_erf", "argmx": "argmax",
    "svd": "linalg_svd", "erf": "special_erf", "fftn": "fft_fftn", "scatteradd": "scatter_add",
    "synchronise": "synchronize", "fusing_sizes": "fusing_size", "downlaod": "download",
    "sqtr": "sqrt", "mena": "mean", "linalg_matmul": "matmul", "linalg_cofactors": "cofactors",
}  # fmt: skip


@pytest.mark.parametrize("name", MEANT)
def test_a_near_miss_names_the_kernel_and_the_fix(name):
    (message,) = warnings_for(name)
    assert message.startswith(f"Mine.{name} is neither")
    assert f"name it {MEANT[name]}." in message and "start its name with an underscore" in message


def test_the_warning_points_at_the_class():
    with pytest.warns(UserWarning, match="the kernel 'linalg.svd'") as caught:

        class Mine(StandardBackend):
            def linalg_svdd(self, x): ...

    assert [each.filename for each in caught] == [__file__]


def test_a_mixin_is_checked_and_a_parent_is_not_reported_again():
    mixin = type("Mixin", (), {"max_poll": None})
    with pytest.warns(UserWarning, match="max_poll"):
        parent = type("Parent", (mixin, StandardBackend), {})
    assert warnings_for(base=parent) == []


def test_ordinary_helpers_and_real_overrides_are_quiet():
    helpers = """
        allocate asarray cache cast chunk client close config context convert cost created device dtypes handle image
        launch library load lock logger logs map mode name native offsets pool port queue read reshape session size
        stream streams sync tag take tiles to_device to_native to_numpy track updated version views warp writer zeros
    """
    assert warnings_for(*helpers.split(), "_sum", "_linalg_svdd", "sum", "linalg_svd", "max_pool", "fused") == []


def test_a_name_beside_the_real_one_or_an_own_lookup_is_a_helper():
    assert warnings_for("sum_", "sum") == warnings_for("svd", "linalg_svd") == warnings_for("svd", "kernel") == []


def test_a_helper_with_the_name_of_an_optional_kernel_is_not_offered():
    class Helper(type(get_backend("cpu"))):
        def mean(self, x): ...

        def clip(self, x, low, high): ...

    with pytest.warns(UserWarning, match=r"Helper.mean cannot be called as the kernel mean\(x, \*, axis, keepdims\)"):
        assert not offers(Helper(), "mean")
    assert offers(Helper(), "clip")


@pytest.mark.parametrize("name", backend_names())
def test_the_installed_backends_offer_every_optional_kernel_that_they_define(name):
    backend = get_backend(name)
    defined = [spec.name for spec in KERNELS.values() if spec.is_optional and hasattr(backend, spec.method)]
    assert [kernel for kernel in defined if not offers(backend, kernel)] == []


@pytest.mark.parametrize("name", backend_names())
def test_the_installed_backends_are_quiet(name):
    cls = type(get_backend(name))
    assert warnings_for(*[each for each in vars(cls) if not each.startswith("_")], base=cls.__base__) == []
