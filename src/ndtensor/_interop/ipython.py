"""What makes the package an extension of IPython."""

import importlib


def load_ipython_extension(ipython: object) -> None:
    """What ``%load_ext ndtensor`` runs: ``ndtensor.scipy.install()``."""
    importlib.import_module("ndtensor.scipy").install()


def unload_ipython_extension(ipython: object) -> None:
    """What ``%unload_ext ndtensor`` runs: ``ndtensor.scipy.uninstall()``."""
    importlib.import_module("ndtensor.scipy").uninstall()


load_ipython_extension.__module__ = unload_ipython_extension.__module__ = "ndtensor"
