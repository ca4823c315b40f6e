"""``scipy.spatial``, of which ``distance`` has namesakes."""

from ndtensor.scipy._namesakes import offer as _offer

__all__: list[str] = []

__getattr__ = _offer(__name__)
