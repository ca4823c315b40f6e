"""The devices ``strict:0`` and ``strict:1``, over array-api-strict. The second refuses conversion to NumPy."""

import functools

import numpy as np

from ndtensor.backend import StandardBackend


class StrictBackend(StandardBackend):
    @functools.cached_property
    def namespace(self):
        import array_api_strict  # here, because ndtensor creates every installed backend to ask what it owns

        return array_api_strict

    @functools.cached_property
    def devices(self):
        return self.namespace.Device("CPU_DEVICE"), self.namespace.Device("device1")

    def owns(self, obj):
        return type(obj).__module__.startswith("array_api_strict.")

    def download(self, value):
        return np.from_dlpack(value.to_device(self.devices[0])).copy()
