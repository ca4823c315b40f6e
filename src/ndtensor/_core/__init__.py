"""Dtypes, devices, storage, the Tensor, the op declaration and the backward engine."""
