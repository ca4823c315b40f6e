"""``ndtensor info``."""

from __future__ import annotations

import platform
from importlib import metadata

import threadpoolctl

import ndtensor
from ndtensor.backend import backend_names, get_backend

_PACKAGES = (
    "numpy", "array-api-compat", "dask", "distributed", "ml_dtypes", "llvmlite", "cupy", "cupy-cuda12x",
    "cupy-cuda13x", "scipy",
    "h5py", "zarr",
)  # fmt: skip


def _devices(name: str) -> str:
    try:
        indices = get_backend(name).device_indices()
    except Exception as error:  # this report is for when something is broken
        return f"unavailable ({type(error).__name__}: {error})"
    return ", ".join(name if index is None else f"{name}:{index}" for index in indices) or "none found"


def _generated_code() -> dict[str, object]:
    try:
        return {**get_backend("cpu")._describe_compiler()}
    except Exception as error:
        return {"generator": f"unavailable ({type(error).__name__}: {error})"}


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def run() -> None:
    try:
        default = str(ndtensor.get_default_device())
    except (ValueError, RuntimeError, ImportError) as error:
        default = f"unavailable ({error})"
    pools = {f"{pool['internal_api']} ({pool['num_threads']})" for pool in threadpoolctl.threadpool_info()}
    versions = {package: _version(package) for package in _PACKAGES}
    sections: dict[str, dict[str, object]] = {
        "devices": {**{name: _devices(name) for name in backend_names()}, "default": default},
        "threads": {"ndtensor": ndtensor.get_num_threads(), "libraries": ", ".join(sorted(pools)) or "none found"},
        "generated code": _generated_code(),
        "versions": {
            "ndtensor": ndtensor.__version__,
            "Array API": ndtensor.__array_api_version__,
            "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
            **{name: found for name, found in versions.items() if found[0].isdigit() or not name.startswith("cupy")},
        },
    }
    for title, rows in sections.items():
        print(title, *(f"  {name:18}{value}" for name, value in rows.items()), sep="\n")
