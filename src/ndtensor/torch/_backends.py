"""What programs ask about PyTorch's optional libraries. None of them is used here."""

from __future__ import annotations

from ndtensor.torch._offer import not_offered

__all__ = ["cuda", "cudnn", "mps"]


class _Absent:
    """A library that is not used. Its flags can be set, and choose nothing, as in a PyTorch built without it."""

    allow_tf32: bool
    benchmark: bool
    deterministic: bool
    enabled: bool
    matmul: _Absent

    def __init__(self, name: str, **flags: object) -> None:
        self._name = name
        vars(self).update(flags)

    def is_available(self) -> bool:
        """Always false."""
        return False

    is_built = is_available

    def __getattr__(self, name: str) -> bool:
        not_offered(f"ndtensor.torch.backends.{vars(self).get('_name')}", name)


cuda = _Absent("cuda", matmul=_Absent("cuda.matmul", allow_tf32=False))
cudnn = _Absent("cudnn", allow_tf32=True, benchmark=False, deterministic=False, enabled=True)
mps = _Absent("mps")
