"""Calls that must give the same in ``ndtensor.torch`` and in PyTorch, with ``T`` for either.

A row ``T.f(x, ...)`` also stands for ``x.f(...)``, ``x.f_(...)`` and ``out=``, wherever PyTorch has them.
"""

import ast

import numpy as np

_rng = np.random.default_rng(7)
_normal = _rng.standard_normal
INPUTS = {
    "x": _normal((3, 4)) * 2,
    "y": _normal((3, 4)),
    "v": _normal(4),
    "w": _normal(4),
    "r": _normal(3),
    "s": np.array(0.7),
    "c": _normal((2, 3, 4)),
    "d": _normal((2, 4, 3)),
    "e": np.zeros((0, 4)),
    "g": _normal(40),
    "u": _rng.uniform(0.1, 0.9, (3, 4)),
    "p": _rng.uniform(1.2, 3, (3, 4)),
    "M": _normal((3, 3)) + 2 * np.eye(3),
    "A": _normal((2, 3, 3)) + 2 * np.eye(3),
    "t": np.array([[1.0, 3, 3, 0], [2, 2, -1, 2], [1, 3, 3, 0]]),  # ties
    "n": np.array([[1.0, np.nan, 3, -2], [np.inf, 2, 0.5, -np.inf], [np.nan, np.nan, 4, 1]]),
    "z": _normal((3, 4)) + 1j * _normal((3, 4)),
    "i": np.array([[-7, 3, 0, 12], [5, -4, 9, 1], [2, 8, -6, 4]]),
    "j": np.array([[2, 3, 1, 5], [4, 3, 6, 1], [2, 2, 4, 3]]),
    "k": np.array([[2, 0, 1, 1], [0, 0, 2, 1]]),  # indices, with repeats
    "q": np.array([2, 0]),
    "b": np.array([[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 1, 0]], bool),
    "m": np.array([1, 0, 1, 0], bool),
}


def each(names, *forms):
    return [f"T.{name}({form})" for name in names.split() for form in forms]


def rows(text):
    return [row.strip() for line in text.splitlines() for row in line.split(";") if row.strip()]


CREATION = [
    *each(
        "zeros ones", "2, 3", "(2, 3)", "[0]", "size=(2,)", "()", "2, dtype=T.int8", "x.size()", "2, layout=T.strided"
    ),
    *each("zeros_like ones_like", "x", "i", "x, dtype=T.bool", "x, requires_grad=True"),
    *each("tensor as_tensor asarray", "[1, 2]", "[[1.5], [2]]", "True", "[1j]", "[]", "[1, 2], dtype=T.half"),
    *each("tensor as_tensor asarray from_numpy", "np.arange(3.0)", "np.ones((2, 1), 'uint8')"),
    *each("arange", "4", "1, 4", "4.0", "0, 1, 0.3", "5, 0, -2", "end=3", "3, dtype=T.double", "j[0, 1]", "1, end=3"),
    *each("linspace logspace", "0, 1, 5", "-2, 2, steps=4, dtype=T.long", "0, 1, 1", "1j, 1, 3"),
    *each("tril_indices triu_indices", "3, 4", "4, 2, -1", "3, 3, offset=1, dtype=T.int32"),
    *each("Tensor FloatTensor DoubleTensor HalfTensor BFloat16Tensor", "[[1, 2.5]]", "", "np.ones(2)", "(0.5, 1)"),
    *each("LongTensor IntTensor ShortTensor CharTensor ByteTensor BoolTensor", "[1, 0]", "(1, 0)", "range(2)"),
    *each("hann_window hamming_window blackman_window bartlett_window kaiser_window", "6", "5, False", "1", "0"),
    *rows("""
    T.empty(2, 3).fill_(1); T.empty_like(x).zero_(); T.empty((1, 3, 2, 2), memory_format=T.channels_last).stride()
    T.full((2,), 3); T.full((2,), 3.0); T.full([1], True); T.full((2,), fill_value=1, dtype=T.double); T.full_like(x, 2)
    T.full_like(i, 2.7); T.eye(2); T.eye(2, 3, dtype=T.long); T.scalar_tensor(3); T.tensor([np.float64(1.5)])
    T.tensor([np.float32(1), 2.5]); T.tensor([s.detach(), s.detach()]); T.as_tensor(x)
    T.tensor([1.5], requires_grad=True); T.tensor(range(3)); T.logspace(0, 3, 4, base=2); T.as_tensor(x, dtype=T.double)
    T.frombuffer(bytearray(range(12)), dtype=T.int16, count=2, offset=4); T.from_dlpack(np.ones(2))
    T.Tensor(2, 3).fill_(1); T.Tensor(3).zero_(); T.FloatTensor(x.size()).zero_(); T.LongTensor(T.Size([2])).zero_()
    x.new(2, 1).zero_(); i.new([1, 2]); x.new(); x.new(y.size()).zero_(); x.type(T.FloatTensor); i.type(T.DoubleTensor)
    x.type("torch.LongTensor"); isinstance(i, T.LongTensor), isinstance(i, T.IntTensor), isinstance(1, T.LongTensor)
    x.new_empty(2).zero_(); x.new_zeros(2, 1); x.new_ones((2,)); x.new_full((2,), 3); x.new_tensor([1, 2]); x.float()
    x.double(); x.half(); x.bfloat16(); x.long(); x.int(); x.short(); x.char(); p.byte(); x.bool(); x.cfloat()
    x.cdouble(); x.type_as(i); x.to(T.float16); x.to("cpu", i.dtype); x.cpu(); x.tolist(); s.item()
    T.hamming_window(5, True, 0.6, 0.3); T.kaiser_window(5, True, 3.0, dtype=T.double)
    """),
]

FACTS = rows("""
    T.is_tensor(x), T.is_tensor([1]), T.is_storage(x), T.is_storage(x.untyped_storage()), T.is_grad_enabled()
    T.is_floating_point(x); T.is_floating_point(z); T.is_complex(z); T.is_signed(b); T.is_signed(i); T.numel(c)
    T.is_nonzero(s); T.is_same_size(x, y); x.dim(), x.ndimension(), x.nelement(), i.element_size(), x.get_device()
    T.finfo().eps, T.finfo(T.half).tiny, T.finfo(T.double).max, T.iinfo(T.int8).min, T.get_default_dtype()
    T.result_type(i, 2.0), T.result_type(x.float(), s), T.result_type(i.int(), i[0, 0]), T.result_type(b, s)
    T.promote_types(T.uint8, T.int8), T.promote_types(T.long, T.half), T.can_cast(T.double, T.half)
    T.can_cast(T.float, T.int)
    T.Size([2, 3]).numel(), repr(c.size()), c.size()[1:].numel(), isinstance(c.shape, T.Size)
    T.broadcast_shapes((2, 1), (3,)).numel(); x.grad_fn, x.layout == T.strided
    x.is_sparse, x.is_cuda, x.is_cpu, x.retains_grad, x.is_pinned()
    x.stride(), x[1].storage_offset(), x.T.is_contiguous(), x.T.contiguous().stride(), x.data_ptr() == x[0].data_ptr()
    c[None].contiguous(memory_format=T.channels_last).stride()[1:]; c.is_contiguous(memory_format=T.channels_last)
    c[None].clone(memory_format=T.channels_last); x.T.clone(memory_format=T.preserve_format).stride()
    c[None].clone(memory_format=T.channels_last).is_contiguous(memory_format=T.channels_last)
    c[None].to(memory_format=T.channels_last).stride()[1:]; T.ones_like(x.T, memory_format=T.preserve_format).stride()
""")

POINTWISE = [
    *each(
        "abs absolute neg negative positive sign sgn square ceil floor trunc fix round relu conj conj_physical "
        "resolve_conj resolve_neg angle atan arctan asinh arcsinh cos cosh sin sinc sinh tan tanh exp exp2 expm1 "
        "deg2rad rad2deg erf erfc sigmoid logical_not isfinite isinf isnan isneginf isposinf isreal signbit real "
        "special.erf special.erfc special.exp2 special.expit special.expm1 special.sinc "
        "special.ndtr special.log_ndtr special.erfcx",
        "x",
        "j",
    ),
    *each("log log2 log10 log1p sqrt rsqrt reciprocal acosh arccosh special.log1p", "p", "j"),
    *each("acos arccos asin arcsin atanh arctanh erfinv special.erfinv special.ndtri", "u", "i * 0"),
    *each("abs sgn conj angle exp sqrt rsqrt isreal real imag view_as_real", "z"),
    *each("isfinite isinf isnan isneginf isposinf nan_to_num", "n"),
    *each(
        "add sub subtract mul multiply div divide true_divide remainder fmod floor_divide copysign rsub "
        "eq ne not_equal lt less le less_equal gt greater ge greater_equal",
        *("x, v", "x, 0.75", "i, j", "i, 2.5", "i, other=2", "x.float(), s", "i.int(), j[0, 0]", "i, s"),
    ),
    *each("maximum minimum fmax fmin max min atan2 arctan2 logical_and logical_or logical_xor", "x, v", "i, j", "i, y"),
    *each("digamma lgamma i0 special.digamma special.psi special.gammaln special.entr", "p", "j"),
    *each("special.i0 special.i0e special.i1 special.i1e", "x"),
    *(
        f"T.special.{name}(p.detach())"
        for kind in ("bessel_j", "bessel_y", "modified_bessel_i", "modified_bessel_k", "scaled_modified_bessel_k")
        for name in (f"{kind}0", f"{kind}1")
    ),
    *each("igamma igammac special.gammainc special.gammaincc special.zeta", "p.detach(), u"),
    *each("xlogy special.xlogy special.xlog1py", "x, p", "i, 2"),
    *each("hypot logaddexp logaddexp2", "x, y"),
    *each("fmax fmin maximum", "n, y"),
    *each("pow float_power", "p, y", "x, 2", "j, j", "j, 0.5", "2, x", "p, exponent=-1.5"),
    *each("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm", "i, j"),
    *each(
        "div divide", *(f"{a}, rounding_mode={how!r}" for a in ("x, y", "i, j", "i, -2") for how in ("trunc", "floor"))
    ),
    *each("clamp clip", "x, -1, 1", "x, min=0", "x, max=y", "x, -u, u", "i, 0.5", "i, 0, 3", "x, 1, -1"),
    *each(
        "softmax log_softmax special.softmax special.log_softmax", "x, 0", "c, dim=-1", "i, 1, dtype=T.double", "s, 0"
    ),
    *each("addcmul addcdiv", "x, y, p", "x, v, p, value=-0.5"),
    *each("isclose allclose", "x, x + 1e-7", "x, y", "x, y, 1.0, 0.5", "n, n, equal_nan=True", "n, n"),
    *each("abs_ ceil_ cos_ exp_ floor_ log_ nan_to_num_ neg_ relu_ round_ sigmoid_ sin_ sqrt_ tanh_ zero_", "p * 1"),
    *rows("""
    T.clamp_(x * 1, 0, 1); T.clip_(x * 1, max=0); T.fill_(x * 1, 2); T.add(x, y, alpha=2); T.sub(i, j, alpha=3)
    T.rsub(x, y, alpha=2); T.add(2, x); T.mul(2, 1.5); T.div(3, x); T.add(b, b); T.mul(b, 2.0); T.add(i, 1j); T.frac(x)
    x.softmax(axis=0), x.unsqueeze(axis=1), x.amax(axis=0, keepdims=True), x.topk(1, axis=0), x.view_as(other=y)
    T.tensor([i[0, 0], 1.5]); T.tensor([[s.detach(), 1], [2, 3.5]])
    T.heaviside(i, j); T.complex(e, v); T.quantile(s, 0.5, 0); T.trapezoid(i, j); T.linalg.lu(t.detach())
    T.special.round(x); T.logit(u, 0.3); T.special.logit(x, eps=0.1); T.polygamma(2, p); p.polygamma(1); T.xlogy(0, u)
    (p * 1).polygamma_(0); T.special.polygamma(1, j); T.mvlgamma(p, 2); T.special.multigammaln(p, 3)
    T.xlogy(t, t.abs()); T.round(x, decimals=1); T.round(x * 50, decimals=-1); T.bitwise_not(i); T.bitwise_not(b)
    T.bitwise_and(b, m); T.clamp_min(x, 0.5); T.clamp_max(x, y); T.lerp(x, y, 0.3); T.lerp(x, y, 0.8); T.lerp(x, v, u)
    T.ldexp(x, j); T.nan_to_num(n, 1.0, 9.0, neginf=-9.0); T.heaviside(t.detach(), y.detach()); T.nextafter(x, y)
    T.gcd(i, i * 0); T.equal(x, x); T.equal(x, y); T.equal(x, v); T.equal(n, n); T.where(b, x, y); T.where(b, x, 0)
    T.where(b, 1, 0); T.where(b, 1.0, 0.0); T.where(m, i, 0.5); T.where(b, x.float(), s); T.where(b); x.where(b, y)
    T.isin(i, j); T.isin(i, 3, invert=True); T.complex(x, y); T.polar(p, x); T.view_as_complex(c[..., :2])
    x.detach().apply_(abs); (x * 1).copy_(v); T.sin(input=x); T.max(input=x, other=y); T.detach(x); T.clone(x)
    """),
]

_OVER = ("x", "x, 1", "c, (0, 2), True", "c, dim=-1, keepdim=True", "s, 0")
REDUCTIONS = [
    *each("sum mean nansum nanmean amax amin all any", *_OVER),
    *each("sum prod nansum", "j.byte()", "b", "i.int(), 0", "i, 1, dtype=T.double", "e, 0"),
    *each(
        "argmax argmin max min median nanmedian", "x", "c, 1", "c, dim=-1, keepdim=True", "s, 0", "t", "i, 0", "n, 1"
    ),
    *each("std var std_mean var_mean", "x", "x, False", "c, (0, 2)", "x, 1, False, True", "x, dim=0, correction=2"),
    *each("std var sum mean max argmax cumsum", "x, axis=0"),
    *each("cumsum cumprod cummax cummin logcumsumexp", "x, 0", "c, dim=-1", "t, 1", "s, 0", "e, 0"),
    *each("cumsum cumprod", "j.byte(), 1", "i, 0, dtype=T.double", "b, 1"),
    *each("logsumexp special.logsumexp", "x, 1", "c, (0, 1), True", "i, 0"),
    *each("sort argsort", "x", "c, 1", "x, dim=0, descending=True", "t, stable=True", "n, stable=True", "s", "i"),
    *each("topk kthvalue", "x, 2", "c, 1, 1", "x, k=3, dim=0", "s, 1", "i, 1"),
    *each("quantile nanquantile", "x, 0.3", "c, u[0].detach(), 1, True", "x, 0.4, 1, interpolation='nearest'"),
    *each("unique unique_consecutive", "j", "j, return_counts=True", "j, return_inverse=True", "e.detach()"),
    *each(
        "unique unique_consecutive", *(f"t.detach(), return_inverse=True, return_counts=True, dim={at}" for at in "01")
    ),
    *each("norm", "x", "x, 1", "c, 2, 1", "c, p=3, dim=(0, 1), keepdim=True", "x, 'nuc'", "x, T.inf", "x, 0", "z", "s"),
    *each("trapezoid trapz cumulative_trapezoid", "x", "x, v", "x, y, dim=0", "c, dx=0.5, dim=1", "i", "x, r, dim=0"),
    *rows("""
    T.prod(x); T.prod(t, 1, True); T.mean(i, dtype=T.double); T.sum(x, axis=1, keepdims=True); T.amax(t, 1)
    T.sum(x, ()); T.nansum(n[0]); T.nanmean(n[::2], 1); T.all(b, 0); T.any(b, dim=1); T.aminmax(x)
    T.aminmax(c, dim=1, keepdim=True); T.count_nonzero(t); T.count_nonzero(i, 0); T.cummax(n, 1); T.cummin(n, 0)
    T.topk(x, 2, largest=False); T.topk(x, 0); T.topk(n[:2], 2); T.kthvalue(x, 2, 0, True); T.msort(x)
    T.sort(t, dim=1, descending=True, stable=True); T.median(n); T.mode(t); T.mode(j, 0, True); T.mode(x, 0)
    T.nanquantile(n[::2], 0.5, 1); T.quantile(x, 0.5, interpolation="lower"); T.diff(x); T.diff(c, 2, 1)
    T.diff(x, dim=0, prepend=y, append=y); T.diff(b); T.dist(x, y); T.dist(x, v, 1); T.cov(x); T.cov(v)
    T.cov(i, correction=0); T.cov(x, fweights=j[0], aweights=u[0].detach()); T.corrcoef(x); T.bincount(j[0])
    T.bincount(j[0], v.detach(), 8); T.histc(x.detach(), 4); T.histc(t.detach(), 3, 0, 3); T.histogram(x.detach(), 3)
    T.histogram(u.detach(), 2, range=(0, 1), weight=p.detach(), density=True); T.searchsorted(v.sort()[0], x)
    T.searchsorted(t.sort()[0], t, right=True); T.searchsorted(j[0].sort()[0], 2.5)
    T.searchsorted(t, t, side="right", sorter=t.argsort(), out_int32=True); T.bucketize(i, q.flip(0), right=True)
    T.gradient(x); T.gradient(v, spacing=0.5, edge_order=2); T.gradient(i, dim=0)
    T.gradient(x, spacing=[p[0].detach().cumsum(0)], dim=1); T.norm(x.float(), dtype=T.double)
    """),
]

STRUCTURE = [
    *each("cat concat concatenate stack", "[x, y]", "(x, y), 1", "[x, i], dim=-1", "[x], axis=1"),
    *each("hstack vstack row_stack dstack column_stack", "[x, y]", "(v, w)"),
    *each("atleast_1d atleast_2d atleast_3d", "s", "v", "x, s", "[v]"),
    *each("split chunk tensor_split", "x, 2", "c, 3, -1", "x, 5, dim=1", "e, 2"),
    *each("hsplit vsplit dsplit tensor_split", "c, 1", "c, [1, 3]"),
    *each("tril triu", "x", "c, 1", "i, diagonal=-1"),
    *each("transpose swapdims swapaxes movedim moveaxis", "c, 0, 2", "c, -1, 1"),
    *each("nonzero argwhere", "t", "b", "s", "e"),
    *each("diag diagflat diag_embed", "v", "x", "x, -1", "v, 2"),
    *each("scatter scatter_add", "x, 0, k[:1], y[:1]", "x, 1, k[:, 1:3], y.detach()"),
    *(
        f"T.{call}, {how!r}, include_self={own})"
        for call in ("scatter_reduce(t, 0, k, t[:2] + 0.5", "scatter_reduce(i, 1, k, j", "index_reduce(x, 1, k[0], y")
        for how in ("sum", "prod", "mean", "amax", "amin")[call.startswith("index") :]
        for own in (True, False)
    ),
    *rows("""
    T.cat([T.tensor([]), x]); T.cat([i, T.tensor([])], 1); T.cat([T.tensor([])]); T.cat([e, x]); T.split(x, [1, 3], 1)
    T.split_with_sizes(x, [0, 3]); T.tensor_split(x, T.tensor([1, 2])); T.hsplit(v, 2); T.unbind(c); T.unbind(c, -1)
    T.narrow(x, 1, 1, 2); T.narrow(x, 0, -2, 2); T.select(c, 1, -1); x.unfold(1, 2, 1); g.unfold(0, 3, 4)
    s.unfold(0, 1, 1); T.flip(c, (0, 2)); x.flip(0); x.flip(0, 1); T.flip(s, [0]); T.fliplr(x); T.flipud(x); T.rot90(x)
    T.rot90(c, -1, [2, 1]); T.roll(x, 1); T.roll(x, (1, -2), (0, 1)); T.roll(x, shifts=2, dims=1); x.repeat(2, 1)
    v.repeat(2, 1, 2); x.repeat([1, 0]); T.tile(x, (2,)); T.tile(v, (2, 2)); T.repeat_interleave(x, 2)
    T.repeat_interleave(x, j[0], dim=1, output_size=11); T.repeat_interleave(T.tensor([2, 0, 1]))
    T.diag_embed(c, 1, 0, 2); T.diag_embed(x, -1, 2, 0); T.diagonal(c, 1, 1, 2); T.t(x); T.t(v); T.reshape(c, (4, -1))
    T.flatten(c); T.flatten(c, 1); T.ravel(x.T); T.unflatten(c, -1, (2, -1)); T.permute(c, (2, 0, 1))
    T.squeeze(x[None, :1]); T.squeeze(x[None], 0); T.squeeze(x, 0); T.unsqueeze(x, -1); T.adjoint(z); z.H; z.mH; c.mT
    T.broadcast_to(v, (2, 4)); T.broadcast_tensors(x, s); T.as_strided(x * 1, (2, 2), (1, 2), 1); c.sum_to_size(3, 1)
    x.view(-1, 2); x.view_as(y.T); x.reshape_as(y.T); v.expand(2, -1); v.expand_as(x); T.movedim(c, (0, 1), (2, 0))
    T.meshgrid(v, r, indexing="ij"); T.meshgrid([v, r, s], indexing="xy"); T.cartesian_prod(v, r); T.cartesian_prod(v)
    T.combinations(v); T.combinations(r, 3, True); T.combinations(r, 4); T.block_diag(x, v, s, M); T.vander(r.detach())
    T.vander(j[0].int(), 3, True); T.unravel_index(j, (2, 4)); T.nonzero(t, as_tuple=True); T.nonzero(s, as_tuple=True)
    T.gather(x, 0, k); T.gather(x, -1, k[:, :2]); T.gather(x, dim=1, index=k[:0]); T.gather(s, 0, k[0, 1])
    T.index_select(x, 1, k[0]); T.index_select(c, 1, q.int()); T.index_select(x, 0, q[0]); T.index_select(s, 0, q[1:])
    T.take(x, k); T.take(x, -q); T.take_along_dim(x, k[:1], 0); T.take_along_dim(x, k); T.masked_select(x, m)
    T.masked_fill(x, b, -T.inf); T.masked_fill(x, m, s); T.masked_fill(i, b, 2.7); T.masked_fill(v, b, 0)
    T.masked_fill(b, m, True); T.masked_scatter(x, b, y); T.masked_scatter(v, b, c); T.masked_fill(x.float(), b, s)
    T.scatter(x, 1, k, 1.5); T.scatter(b, 0, k, value=1); T.scatter_add(x, 0, k, y[:2]); T.scatter_add(i, 1, k, j)
    (x * 1).detach().scatter_(0, k, 2.0, reduce="add"); (x * 1).detach().scatter_(1, k, 2.0, reduce="multiply")
    T.index_add(x, 1, k[0], y); T.index_add(x, 0, q, y[:2], alpha=-2); T.index_copy(x, 0, q, y[1:])
    T.index_fill(x, 1, -q, 3); T.index_fill(x, 0, q, s); T.index_put(x, (q, q), v[:2])
    T.index_put(x, (k, k), s, accumulate=True); T.index_put_(x * 1, (b,), s); T.index_put(x, (q[0],), v, True)
    (x * 1).put_(q, v[:2]); (x * 1).put_(k[0], v, True); T.select_scatter(x, v, 0, 1)
    T.slice_scatter(x, y[:, :2], 1, 1, step=2); T.diagonal_scatter(x, r, 1); (x * 1).fill_diagonal_(5)
    g.view(10, 4).clone().fill_diagonal_(0, wrap=True); g[:8].view(2, 2, 2).clone().fill_diagonal_(1)
    i.clone().resize_(2, 2); i.clone().resize_(20)[:12]; i.clone().resize_as_(k); i.clone().set_(j); i.clone().set_()
    i.clone().set_(j.untyped_storage(), 1, (2, 2), (1, 4))
    """),
]

_SPD = "A @ A.mT + T.eye(3)"
ALGEBRA = [
    *each("matmul linalg.matmul", "x, v", "c, d", "r, c", "i, j.T"),
    *each("det inverse logdet slogdet matrix_exp pinverse linalg.det linalg.inv linalg.slogdet linalg.matrix_exp", "A"),
    *each("matrix_power linalg.matrix_power", "A, 3", "M, -2", "M, 0"),
    *each("cholesky linalg.cholesky", _SPD, f"{_SPD}, upper=True"),
    *each("qr linalg.qr", "x.T", "c"),
    *each(
        "linalg.norm", "c", "v, 1", "x, 'fro'", "x, 2", "c, dim=1", "c, -1, (2, 0), True", "x, 'nuc'", "c, T.inf, -1"
    ),
    *each("linalg.vector_norm", "x", "c, 3, (0, 1), True", "x, ord=-T.inf, dim=0", "x.float(), dtype=T.double"),
    *each("linalg.matrix_norm", "c", "c, 1, (0, 2), True", "x, ord=-2"),
    *each("linalg.cond", "x", "A, 'fro'", "A, -2", "M, p=1"),
    *each("linalg.solve", "M, r", "A, c", "A, c[..., 0]", "A, d, left=False", "A=M, B=x"),
    *each("linalg.solve_triangular", "A, c, upper=True", "M, x.T, upper=False, left=False, unitriangular=True"),
    *each("linalg.pinv linalg.matrix_rank", "x", "t.detach()", f"{_SPD}, hermitian=True", "c.detach(), atol=1.0"),
    *each("linalg.pinv linalg.matrix_rank", "x.detach(), rtol=0.5", "x.detach(), 0.9"),
    *each("linalg.lu linalg.lu_factor", "A", "x", "d", "z", "e"),
    *each(
        "linalg.lu_solve", "*T.linalg.lu_factor(A), c", "*T.linalg.lu_factor(z[:, 1:]), z.T, left=False, adjoint=True"
    ),
    *each("lu_unpack", "*T.linalg.lu_factor(c)", "*T.linalg.lu_factor(M.detach()), unpack_data=False"),
    *each("linalg.householder_product", "d, c[:, 0, :2]", "z.T, z[0, :3]"),
    *each("cdist", "x, y", "c, y, 1.0", "g.view(-1, 1), v[:, None]", "x, y, compute_mode='use_mm_for_euclid_dist'"),
    *rows(f"""
    T.mm(x, y.T); T.bmm(c, d); T.mv(x, v); T.dot(v, w); T.vdot(z[0], z[1]); T.inner(c, x); T.inner(s, x); T.outer(v, r)
    T.ger(v, r); T.kron(x, M); T.addmm(M, x, y.T); T.addmm(r, x, y.T, beta=0.5, alpha=2)
    T.addmm(n[:, 1:], x, y.T, beta=0); T.addmv(r, x, v, alpha=3); T.addr(x, r, v, beta=2); T.baddbmm(A, c, d, beta=-1)
    T.addbmm(M, c, d, alpha=0.5); T.cross(M, A[0], 1); T.cross(x, y, dim=0); T.linalg.cross(A, r[None, None])
    T.linalg.cross(c, c.flip(0), dim=1); T.trace(x); T.trace(i); T.renorm(x, 2, 0, 3.0); T.renorm(c, 1, -1, 4.0)
    T.logdet(-M); T.matrix_exp(A * p[0, :3] * 3); T.einsum("ij,kj->ik", x, y); T.einsum("...ij,...jk", [c, d])
    T.einsum("ii", M); T.einsum(x, [0, 1], v, [1], [0]); T.tensordot(c, x); T.tensordot(c, d, ([1, 2], [2, 1]))
    T.tensordot(v, r, dims=0); T.linalg.vecdot(x, v); T.linalg.vecdot(c, x, dim=1); T.linalg.diagonal(c, offset=1)
    T.linalg.multi_dot([r, x, y.T, M]); T.linalg.vander(x, N=3); T.linalg.multi_dot((M, x, v))
    T.cholesky_solve(x, M.tril() * 1); T.cholesky_solve(c, A.triu(), upper=True); T.cholesky_inverse(M.tril())
    T.linalg.qr(x.detach().T, "complete"); T.linalg.qr(x.detach(), mode="r"); T.linalg.svdvals(c)
    T.linalg.svd(x, False).S; T.linalg.svd(A=x, full_matrices=False).Vh.abs(); T.svd(c).V.abs()
    T.linalg.svd(x).Vh.shape; T.svd(x.detach(), compute_uv=False); T.linalg.eigvalsh({_SPD}); x.svd().U.abs()
    T.linalg.eigvalsh(M.detach(), "U"); T.linalg.eigh({_SPD}).eigenvectors.abs(); T.linalg.eigh(M.detach(), UPLO="U")[0]
    T.linalg.eigvals(M).abs().sort()[0]; T.linalg.eig(M).eigenvectors.abs().sum(1); T.linalg.cond(t[:, :3].detach(), 1)
    T.linalg.lstsq(x.T, y.T).solution; T.linalg.lstsq(d.detach(), c[:, 0].detach(), driver="gelsd")
    T.linalg.lstsq(x, r)[0]; T.linalg.tensorinv(g[:16].view(4, 2, 2), 1)
    T.linalg.tensorsolve(g[:16].view(2, 2, 4), v.view(2, 2))
    T.linalg.tensorsolve(g[:16].view(4, 2, 2), v.view(2, 2), dims=(0,))
    """),
]

_STFT = "T.stft(g, 8, 2, window=T.hann_window(8, dtype=g.dtype), return_complex=True)"
SPECTRAL = [
    *each("fft.fft fft.ifft fft.rfft fft.ihfft", "x", "i", "c, 5, 1, 'ortho'", "x, n=2, dim=0, norm='forward'"),
    *each("fft.fft fft.ifft fft.irfft fft.hfft", "z", "z, 5, 0, 'ortho'"),
    *each(
        "fft.fft2 fft.ifft2 fft.rfft2 fft.ihfft2 fft.fftn fft.ifftn fft.rfftn fft.ihfftn",
        "c",
        "c, (2, 5), norm='forward'",
    ),
    *each("fft.fft2 fft.irfft2 fft.hfft2 fft.fftn fft.irfftn fft.hfftn", "z", "z, s=(4, 5), dim=(1, 0), norm='ortho'"),
    *each("fft.fftshift fft.ifftshift", "x", "c, 1", "i, dim=(0,)"),
    *each("fft.fftfreq fft.rfftfreq", "5", "4, 0.5, dtype=T.double"),
    *rows(f"""
    {_STFT}; T.stft(g.view(2, 20), 8, 3, 4, v, False, normalized=True, return_complex=True); T.fft.fftn(c, dim=1)
    T.stft(g, 4, window=v, pad_mode="constant", onesided=False, return_complex=False); T.stft(z[0], 2, 1, window=v[:2])
    T.istft({_STFT}, 8, 2, window=T.hann_window(8, dtype=g.dtype))
    T.istft(z, 4, 2, window=p[0], center=False, normalized=True)
    T.istft(z[None], 3, 1, window=r, length=2, return_complex=True); T.istft(z, 4, 1, window=p[0], length=9)
    """),
]

_SMOOTH = "lambda a, b: (a.sin() * b.sum()).square()"
AUTOGRAD = [
    *each("autograd.functional.jacobian", "T.sin, v", f"{_SMOOTH}, (v, r)", "lambda a: (a * 2, a.sum() ** 2), v, True"),
    *each(
        "autograd.functional.hessian", "T.prod, v, True", "lambda a, b: (a[:3] @ b)[None] ** 2, (v, r), vectorize=True"
    ),
    *each("autograd.functional.hvp autograd.functional.vhp", "T.prod, v, w", "T.prod, v, w, True", "T.exp, s"),
    *rows(f"""
    T.autograd.functional.vjp({_SMOOTH}, (v, r), w); T.autograd.functional.vjp(T.prod, v, create_graph=True)
    T.autograd.functional.jvp({_SMOOTH}, (v, r), (w, r)); T.autograd.functional.jvp(T.sin, v, w, True)
    T.autograd.Variable(x); T.autograd.Variable(x.detach(), requires_grad=True).is_leaf
    isinstance(x, T.autograd.Variable)
    T.autograd.grad((a := x.detach().requires_grad_()).exp(), a, y.detach(), only_inputs=True); x.clone().detach_()
    T.inference_mode()(T.sin)(x); T.inference_mode(T.sin)(x).tolist(); T.no_grad()(T.enable_grad()(T.sin))(x)
    """),
]

ROWS = list(dict.fromkeys([*CREATION, *FACTS, *POINTWISE, *REDUCTIONS, *STRUCTURE, *ALGEBRA, *SPECTRAL, *AUTOGRAD]))


def evaluate(code, library, narrow=False, names=()):
    """The result of a row, and the tensors in it that require grad."""
    scope = {"T": library, "np": np, **dict(names)}
    for name in sorted({node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)} & INPUTS.keys()):
        data = INPUTS[name]
        data = data.astype({"f": "float32", "c": "complex64"}.get(data.dtype.kind, data.dtype)) if narrow else data
        scope[name] = library.tensor(data, requires_grad=data.dtype.kind in "fc")
    leaves = [x for x in scope.values() if isinstance(x, library.Tensor) and x.requires_grad]
    return eval(code, scope), leaves


def as_method(code, suffix=""):
    """The method's name and the call, for a row of the form ``T.f(x, ...)``; with a suffix, on a copy of ``x``."""
    call = ast.parse(code, mode="eval").body
    if not (isinstance(call, ast.Call) and call.args and ast.unparse(call.func).rpartition(".")[0] == "T"):
        return None, None
    first, *rest = (ast.unparse(each) for each in (*call.args, *call.keywords))
    if not any(isinstance(node, ast.Name) and node.id in INPUTS for node in ast.walk(call.args[0])) or first[0] in "[(":
        return None, None
    name = call.func.attr + suffix
    return name, f"({first}){'.clone()' * bool(suffix)}.{name}({', '.join(rest)})"
