"""Maps from all real numbers into a constraint's set."""

from __future__ import annotations

from ndtensor._core.tensor import Tensor
from ndtensor.torch.distributions import constraints, transforms
from ndtensor.torch.distributions.constraints import Constraint
from ndtensor.torch.distributions.transforms import AffineTransform, ComposeTransform, Transform


def _moved(first: Transform, loc: Tensor | float, scale: Tensor | float) -> Transform:
    is_plain = not (isinstance(loc, Tensor) or isinstance(scale, Tensor)) and (loc, scale) == (0, 1)
    return first if is_plain else ComposeTransform([first, AffineTransform(loc, scale)])


def _onto(constraint: Constraint, is_bijection: bool) -> Transform:
    if constraint is constraints.real:
        return transforms.identity_transform
    if constraint is constraints.simplex:
        return transforms.StickBreakingTransform() if is_bijection else transforms.SoftmaxTransform()
    if constraint is constraints.lower_cholesky and not is_bijection:
        return transforms.LowerCholeskyTransform()
    if isinstance(constraint, constraints.independent):
        inner = _onto(constraint.base_constraint, is_bijection)
        return transforms.IndependentTransform(inner, constraint.reinterpreted_batch_ndims)
    if isinstance(constraint, constraints.greater_than):
        return _moved(transforms.ExpTransform(), constraint.lower_bound, 1)
    if isinstance(constraint, constraints.less_than):
        return _moved(transforms.ExpTransform(), constraint.upper_bound, -1)
    if isinstance(constraint, constraints.interval) and not constraint.is_discrete:
        low = constraint.lower_bound
        return _moved(transforms.SigmoidTransform(), low, constraint.upper_bound - low)
    raise NotImplementedError(f"{'biject_to' if is_bijection else 'transform_to'}: there is no map onto {constraint}")


def biject_to(constraint: Constraint) -> Transform:
    """A map onto the set that is one to one, and has a Jacobian determinant."""
    return _onto(constraint, True)


def transform_to(constraint: Constraint) -> Transform:
    """A map onto the set, for optimizing without constraints."""
    return _onto(constraint, False)
