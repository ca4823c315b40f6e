"""``ndtensor.special``, with SciPy's arguments where those differ."""

from ndtensor import special as _special
from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._special import comb, factorial, log_softmax, logsumexp, softmax, sph_harm_y

__all__ = ["comb", "factorial", "log_softmax", "logsumexp", "softmax", "sph_harm_y"]

globals().update({name: getattr(_special, name) for name in _special.__all__ if name not in __all__})
__all__ = list(_special.__all__)

__getattr__ = _offer(__name__)
