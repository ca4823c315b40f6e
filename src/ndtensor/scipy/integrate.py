"""``scipy.integrate`` with gradients, in the arguments and in every tensor that a function reads."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._simpson import simpson
from ndtensor.scipy._solvers.ode import odeint, solve_ivp
from ndtensor.scipy._solvers.quadrature import dblquad, quad, tanhsinh

__all__ = [
    "dblquad", "odeint", "quad", "simpson", "solve_ivp", "tanhsinh",
]  # fmt: skip

__getattr__ = _offer(__name__)
