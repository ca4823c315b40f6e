"""Calls of every function and layer of ``nn``, which run alike on PyTorch and on ndtensor."""

import itertools
from math import inf
from typing import Any, NamedTuple

import numpy as np


class Data(NamedTuple):
    """A tensor argument. Floating-point ones take the dtype under test."""

    draw: Any
    shape: tuple
    tracked: bool = False

    def __repr__(self):
        return "x".join(map(str, self.shape)) or "0d"


def normal(*shape, tracked=True):
    return Data(lambda rng: rng.standard_normal(shape), shape, tracked)


def chances(*shape, tracked=True):
    return Data(lambda rng: rng.uniform(0.05, 0.95, shape), shape, tracked)


def classes(count, *shape):
    return Data(lambda rng: rng.integers(0, count, shape), shape)


def signs(*shape):
    return Data(lambda rng: rng.choice([-1.0, 1.0], shape), shape)


def given(values, tracked=False):
    return Data(lambda rng: np.array(values), np.shape(values), tracked)


class Row(NamedTuple):
    """A function's call; or, with ``inputs``, a layer's constructor and then its call."""

    name: str
    args: tuple
    options: dict
    inputs: tuple | None = None
    keywords: dict = {}  # noqa: RUF012

    def __str__(self):
        named = [f"{name}={value}" for name, value in (self.options | self.keywords).items()]
        return f"{self.name}({','.join([*map(str, self.args), *named])}){self.inputs or ''}".replace(" ", "")


ROWS = []


def _grid(choices):
    """A list offers choices; every combination is a row."""
    lists = [value if isinstance(value, list) else [value] for value in choices.values()]
    return [dict(zip(choices, values)) for values in itertools.product(*lists)]


def function(names, *args, **choices):
    ROWS.extend(Row(name, args, options) for name in names.split() for options in _grid(choices))


def layer(names, *args, on, call=None, **choices):
    inputs = (on,) if isinstance(on, Data) else on
    for name, options, keywords in itertools.product(names.split(), _grid(choices), _grid(call or {})):
        ROWS.append(Row(name, args, options, inputs, keywords))


BOTH = [False, True]
REDUCTIONS = ["mean", "sum", "none"]
KINKS = given([[-30.0, -6, -3, -1, -0.5, -0.1], [0, 0.3, 0.5, 1, 3, 6], [25, 2, -2, 0.7, -4, 4]], tracked=True)
MATRIX, SIGNAL, IMAGE, VOLUME = normal(3, 4), normal(2, 4, 7), normal(2, 4, 7, 6), normal(2, 4, 4, 5, 3)
SPATIAL = {1: SIGNAL, 2: IMAGE, 3: VOLUME}

# Activations
function("relu relu6 selu silu mish hardsigmoid hardswish elu celu leaky_relu hardtanh rrelu", KINKS, inplace=BOTH)
function("relu_ selu_ elu_ celu_ leaky_relu_ hardtanh_", KINKS)
function("sigmoid tanh logsigmoid softsign tanhshrink softplus gelu hardshrink softshrink glu", KINKS)
function("relu relu6 hardtanh sigmoid tanh softsign", classes(9, 5))
function("elu celu", KINKS, alpha=[0.3, 2])
function("leaky_relu", KINKS, negative_slope=[0, 0.2, 1, 3, -1])
function("hardtanh", KINKS, -3, 0.5)
function("threshold threshold_", KINKS, 0.5, -2)
function("gelu", KINKS, approximate="tanh")
function("softplus", KINKS, beta=[0.5, 2], threshold=[1, 20])
function("hardshrink softshrink", KINKS, 1.0)
function("glu", IMAGE, 1)
function("prelu", IMAGE, normal(4))
function("prelu", KINKS, normal(1))
function("softmax softmin log_softmax", SIGNAL, dim=[0, 1, -1])
function("softmax log_softmax", normal(), 0)
function("softmax log_softmax", normal(0, 3), dim=[0, 1])
function("softmax", given([[1000.0, 999.0, -inf]], tracked=True), 1)
layer("ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish ELU CELU LeakyReLU Hardtanh", on=KINKS, inplace=BOTH)
layer("Sigmoid Tanh LogSigmoid Softsign Tanhshrink Softplus GELU Hardshrink Softshrink GLU Identity", on=KINKS)
layer("ELU CELU LeakyReLU Softplus Hardshrink Softshrink", 0.25, on=KINKS)
layer("Hardtanh Threshold Softplus", 1, 3, on=KINKS)
layer("RReLU", 0.25, 0.25, on=KINKS)
layer("GELU", "tanh", on=KINKS)
layer("PReLU", on=IMAGE, num_parameters=[1, 4])
layer("Softmax Softmin LogSoftmax GLU", 1, on=SIGNAL)
layer("Softmax2d", on=IMAGE)

# Dense layers and tables
for x in (normal(4), MATRIX, normal(2, 3, 4), normal(0, 4)):
    function("linear", x, normal(5, 4), bias=[None, normal(5)])
function("linear", MATRIX, normal(4))
function("linear", MATRIX, normal(5, 4), normal(1))
function("bilinear", normal(2, 3, 4), normal(2, 3, 2), normal(5, 4, 2), bias=[None, normal(5)])
function("embedding", classes(5, 2, 6), normal(5, 3), padding_idx=[None, -2], scale_grad_by_freq=BOTH)
function("embedding", classes(5), normal(5, 3))
function("one_hot", classes(4, 2, 5), num_classes=[-1, 6])
layer("Linear", 4, 2, on=MATRIX, bias=BOTH)
layer("Bilinear", 4, 4, 2, on=(MATRIX, MATRIX), bias=BOTH)
layer("Embedding", 5, 3, on=classes(4, 2, 6), padding_idx=[None, 1], max_norm=[None, 0.9])
layer("Embedding", 5, 3, on=classes(4, 6), max_norm=0.9, norm_type=1.0, scale_grad_by_freq=True)

# Dropout, where it is not random
for axes, x in SPATIAL.items():
    function(f"dropout dropout{axes}d alpha_dropout", x, 0.5, False)
    layer(f"Dropout Dropout{axes}d", on=x, p=[0.0, 1.0])
layer("AlphaDropout", 0.0, on=MATRIX)

# Convolution
for axes, x in SPATIAL.items():
    window, single = (3, 2, 2)[:axes], normal(*x.shape[1:])
    function(f"conv{axes}d", x, normal(6, 4, *window), normal(6), padding=[0, 1, "same", "valid"])
    function(f"conv{axes}d", single, normal(6, 2, *window), None, 2, 2, 2, 2)
    function(f"conv_transpose{axes}d", x, normal(4, 3, *window), normal(3), stride=[1, 2])
    function(f"conv_transpose{axes}d", single, normal(4, 3, *window), None, 2, 1, 1, 2, 2)
    layer(
        f"Conv{axes}d", 4, 2, 2, on=x, padding=[1, "same"], padding_mode=["zeros", "reflect", "replicate", "circular"]
    )
    layer(f"Conv{axes}d", 4, 8, window, 2, 2, 2, 4, False, on=single)
    layer(f"ConvTranspose{axes}d", 4, 2, window, 2, 1, 1, 2, False, 2, on=x)
layer("Conv2d", 4, 2, (1, 3), (2, 1), (0, 2), on=IMAGE)
layer("ConvTranspose2d", 4, 2, 3, 2, 1, on=IMAGE, call={"output_size": [None, (14, 11), (2, 2, 13, 12)]})
function("unfold", IMAGE, (2, 3), dilation=[1, 2], padding=(1, 0), stride=[1, 2])
function("unfold", SIGNAL, 2)
function("fold", normal(2, 8, 12), (4, 5), 2)
function("fold", normal(4, 6), (4, 5), 2, 2, (0, 1), (1, 2))
layer("Unfold", 3, 1, 1, 2, on=IMAGE)
layer("Fold", (4, 5), 2, on=normal(2, 8, 12))

# Pooling
for axes, x in SPATIAL.items():
    single = normal(*x.shape[1:])
    function(f"max_pool{axes}d", x, 3, stride=[None, 2], padding=[0, 1], ceil_mode=BOTH, return_indices=True)
    function(f"max_pool{axes}d", single, 2, 2, 1, dilation=[1, 2], ceil_mode=BOTH)
    function(f"avg_pool{axes}d", x, 3, stride=[None, 2], padding=[0, 1], ceil_mode=BOTH, count_include_pad=BOTH)
    function(f"avg_pool{axes}d", single, 2, 2, 1, True)
    function(f"adaptive_avg_pool{axes}d", x, output_size=[1, 2, 5, 9, x.shape[2:]])
    function(f"adaptive_max_pool{axes}d", x, output_size=[1, 2, 5, x.shape[2:]], return_indices=True)
    layer(f"MaxPool{axes}d AvgPool{axes}d AdaptiveAvgPool{axes}d AdaptiveMaxPool{axes}d", 2, on=single)
    layer(f"MaxPool{axes}d", 3, 2, 1, 1, True, True, on=x)
    layer(f"AvgPool{axes}d", 3, 2, 1, True, False, on=x)
function("max_pool2d", given(np.ones((1, 1, 4, 4)), tracked=True), 2, return_indices=True)
function("adaptive_max_pool2d", given(np.ones((1, 1, 4, 4)), tracked=True), 3, return_indices=True)
function("max_pool2d avg_pool2d", IMAGE, (1, 3), (3, 2), ceil_mode=BOTH)
function("adaptive_avg_pool2d adaptive_max_pool2d", IMAGE, output_size=[(None, 3), (2, None)])
layer("AvgPool2d", 2, on=IMAGE, divisor_override=3, ceil_mode=BOTH)

# Norms
SCALE, SHIFT, MEAN, VARIANCE = normal(4), normal(4), normal(4, tracked=False), chances(4, tracked=False)
for x in (MATRIX, IMAGE):
    function("batch_norm", x, MEAN, VARIANCE, weight=[None, SCALE], bias=[None, SHIFT], training=BOTH, momentum=0.3)
    function("group_norm", x, num_groups=[1, 2], weight=SCALE, bias=[None, SHIFT], eps=0.1)
function("batch_norm", SIGNAL, None, None, training=True, eps=0.1)
function("instance_norm", IMAGE, MEAN, VARIANCE, SCALE, SHIFT, use_input_stats=BOTH)
function("instance_norm", SIGNAL)
function("layer_norm", SIGNAL, (4, 7), weight=[None, normal(4, 7)], bias=[None, normal(4, 7)])
function("layer_norm", normal(4), (4,), SCALE, SHIFT, 0.1)
function("layer_norm", normal(0, 4), (4,), SCALE, SHIFT)
function("rms_norm", SIGNAL, (7,), weight=[None, normal(7)], eps=[None, 0.1])
function("local_response_norm", IMAGE, size=[2, 3], alpha=0.5, beta=0.6, k=2.0)
function("normalize", SIGNAL, p=[1, 2, 3.5, inf], dim=[1, -1], eps=[1e-12, 2.0])
function("cosine_similarity", SIGNAL, normal(4, 1), dim=[1, 2])
function("pairwise_distance", MATRIX, normal(4), p=[1, 2], keepdim=BOTH)
for axes, x in SPATIAL.items():
    layer(f"BatchNorm{axes}d InstanceNorm{axes}d", 4, on=x, affine=BOTH, track_running_stats=BOTH)
    layer(f"InstanceNorm{axes}d", 4, on=normal(*x.shape[1:]))
layer("BatchNorm1d", 4, 0.1, on=MATRIX, momentum=[None, 0.5], bias=BOTH)
layer("LayerNorm", on=SIGNAL, normalized_shape=[7, (4, 7)], elementwise_affine=BOTH, bias=BOTH)
layer("RMSNorm", 7, on=SIGNAL, elementwise_affine=BOTH)
layer("GroupNorm", 2, 4, on=IMAGE, affine=BOTH, bias=BOTH)
layer("LocalResponseNorm", 3, on=SIGNAL)
layer("CosineSimilarity PairwiseDistance", on=(MATRIX, MATRIX))
layer("PairwiseDistance", 1, 0.1, True, on=(MATRIX, MATRIX))

# Shapes and resampling
MODES = ["constant", "reflect", "replicate", "circular"]
function("pad", IMAGE, pad=[(1, 2, 3, 0), (-1, 2, 1, -2), (0, 0, 0, 0)], mode=MODES)
function("pad", SIGNAL, (2, 6), mode=MODES)
function("pad", MATRIX, pad=[(1, 0), (0, -4), (1, -1, 2, 2)], value=2.5)
for axes, x in SPATIAL.items():
    smooth = ("linear", "bilinear", "trilinear")[axes - 1]
    function("interpolate", x, size=[1, 4, 11], mode=["nearest", "nearest-exact", "area"])
    function("interpolate", x, scale_factor=[0.6, 2, 1.7], mode=["nearest", "nearest-exact", smooth])
    function("interpolate", x, size=[1, 4, 11], mode=smooth, align_corners=BOTH)
    layer(f"ZeroPad{axes}d ReflectionPad{axes}d ReplicationPad{axes}d CircularPad{axes}d", 2, on=x)
    layer(f"ConstantPad{axes}d", (1, 2) * axes, 3.0, on=x)
CURVED = ["bilinear", "bicubic"]
function("interpolate", IMAGE, size=[(3, 13), (7, 2), (1, 6)], mode=CURVED, align_corners=BOTH, antialias=BOTH)
function("interpolate", IMAGE, scale_factor=(0.7, 1.8), mode=CURVED, recompute_scale_factor=BOTH, antialias=BOTH)
function("pixel_shuffle", IMAGE, 2)
function("pixel_unshuffle", normal(2, 4, 6), 2)
layer("Upsample", on=IMAGE, scale_factor=[2, (2, 3)], mode=["nearest", "bilinear"])
layer("Upsample UpsamplingNearest2d UpsamplingBilinear2d", (5, 9), on=IMAGE)
layer("PixelShuffle PixelUnshuffle", 2, on=normal(2, 4, 4, 6))
layer("Flatten", on=IMAGE)
layer("Flatten", 0, 2, on=IMAGE)
layer("Unflatten", on=IMAGE, dim=[1, -1], unflattened_size=(2, -1))

# Losses
WEIGHTS, LABELS = chances(4, tracked=False), given([1, 3, 1])
function("mse_loss l1_loss huber_loss", MATRIX, MATRIX, reduction=REDUCTIONS, weight=[None, chances(3, 4)])
function("smooth_l1_loss", MATRIX, MATRIX, reduction=REDUCTIONS, beta=[0.0, 0.5])
function("huber_loss", MATRIX, MATRIX, delta=0.5)
for x, target in ((MATRIX, LABELS), (IMAGE, classes(4, 2, 7, 6)), (normal(4), given(2))):
    function("nll_loss", x, target, weight=[None, WEIGHTS], ignore_index=[-100, 1], reduction=REDUCTIONS)
    choices = {"weight": [None, WEIGHTS], "reduction": REDUCTIONS, "label_smoothing": [0.0, 0.2]}
    function("cross_entropy", x, target, ignore_index=[-100, 1], **choices)
    function("cross_entropy", x, chances(*x.shape), **choices)
function("cross_entropy nll_loss", MATRIX, given([2, -100, 0]))
function("cross_entropy", given([[1000.0, 999.0, -inf]], tracked=True), given([1]))
BINARY = {"weight": [None, WEIGHTS], "reduction": REDUCTIONS}
function("binary_cross_entropy", chances(3, 4), chances(3, 4), **BINARY)
function("binary_cross_entropy", given([0.0, 1, 0, 1], tracked=True), given([0.0, 1, 1, 0]), reduction="none")
function("binary_cross_entropy_with_logits", MATRIX, chances(3, 4), pos_weight=[None, WEIGHTS], **BINARY)
function("binary_cross_entropy_with_logits soft_margin_loss", KINKS, chances(3, 6, tracked=False))
function("multilabel_soft_margin_loss", MATRIX, chances(3, 4), **BINARY)
function("kl_div", MATRIX, chances(3, 4), reduction=[*REDUCTIONS, "batchmean"], log_target=BOTH)
function("kl_div", normal(3), given([0.0, 0.5, 0.5]), reduction="sum")
function("poisson_nll_loss", chances(4), given([0.0, 1, 2, 5]), log_input=BOTH, full=BOTH)
function("gaussian_nll_loss", MATRIX, MATRIX, var=[chances(3, 4), chances(3), chances(3, 1), 0.75], full=BOTH, eps=0.5)
function("soft_margin_loss hinge_embedding_loss", MATRIX, signs(3, 4), reduction=REDUCTIONS)
function("multi_margin_loss", MATRIX, LABELS, p=[1, 2], margin=0.5, **BINARY)
function("margin_ranking_loss", MATRIX, MATRIX, signs(3, 4), margin=[0, 0.5], reduction=REDUCTIONS)
function("cosine_embedding_loss", MATRIX, MATRIX, given([1, -1, -1]), margin=[0, -0.5], reduction=REDUCTIONS)
function("triplet_margin_loss", MATRIX, MATRIX, MATRIX, margin=2.0, p=[1, 2], swap=BOTH)
PAIR = (chances(3, 4), chances(3, 4, tracked=False))
layer("MSELoss L1Loss SmoothL1Loss HuberLoss KLDivLoss PoissonNLLLoss SoftMarginLoss", on=PAIR, reduction=REDUCTIONS)
layer("BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss", on=PAIR, weight=[None, WEIGHTS], reduction="sum")
layer("MSELoss BCELoss", on=PAIR, size_average=[None, False], reduce=[None, False])
layer("BCEWithLogitsLoss", on=PAIR, pos_weight=WEIGHTS)
layer("SmoothL1Loss", on=PAIR, beta=0.25)
layer("HuberLoss", on=PAIR, delta=0.25)
layer("KLDivLoss", on=PAIR, reduction="batchmean", log_target=True)
layer("PoissonNLLLoss", False, True, on=PAIR, eps=0.1)
layer("GaussianNLLLoss", on=(*PAIR, chances(3, 4)), full=True, eps=0.5)
layer("NLLLoss CrossEntropyLoss", on=(MATRIX, LABELS), weight=[None, WEIGHTS], ignore_index=[-100, 3])
layer("CrossEntropyLoss", on=(MATRIX, LABELS), label_smoothing=0.1)
layer("MultiMarginLoss", 2, 0.5, WEIGHTS, on=(MATRIX, LABELS))
layer("HingeEmbeddingLoss", on=(MATRIX, signs(3, 4)), margin=[1.0, 0.5])
layer("MarginRankingLoss", 0.5, on=(MATRIX, MATRIX, signs(3, 4)))
layer("CosineEmbeddingLoss", -0.5, on=(MATRIX, MATRIX, given([1, -1, -1])))
layer("TripletMarginLoss", 2.0, 1.0, 0.1, True, on=(MATRIX, MATRIX, MATRIX))

# Attention
LATER, PADDING = np.triu(np.ones((3, 5), bool), 1), given([[False] * 5, [False] * 3 + [True] * 2])
QKV = (normal(2, 4, 3, 6), normal(2, 4, 5, 6), normal(2, 4, 5, 2))
function("scaled_dot_product_attention", *QKV, attn_mask=[None, given(~LATER), normal(4, 1, 5)], scale=[None, 0.3])
function("scaled_dot_product_attention", *QKV, given(~LATER & [[True], [False], [True]]))  # a query with no key
function("scaled_dot_product_attention", *QKV, is_causal=True)
function("scaled_dot_product_attention", QKV[0], normal(2, 2, 5, 6), normal(2, 2, 5, 2), enable_gqa=True)
MASKS = {"attn_mask": [None, given(LATER), normal(4, 3, 5)], "key_padding_mask": [None, PADDING]}
layer("MultiheadAttention", 4, 2, on=(normal(3, 2, 4), normal(5, 2, 4), normal(5, 2, 4)), call=MASKS)
layer(
    "MultiheadAttention", 4, 2, 0.0, kdim=3, vdim=6, batch_first=True, bias=BOTH, add_bias_kv=BOTH, add_zero_attn=BOTH,
    on=(normal(2, 3, 4), normal(2, 5, 3), normal(2, 5, 6)),
    call={"key_padding_mask": PADDING, "average_attn_weights": False},
)  # fmt: skip
layer("MultiheadAttention", 4, 2, on=(MATRIX, normal(5, 4), normal(5, 4)), call={"need_weights": BOTH})
SOURCE, TARGET, CAUSAL = normal(2, 5, 4), normal(2, 3, 4), given(LATER[:, :3])
BLOCK = {"batch_first": True, "norm_first": BOTH, "activation": ["relu", "gelu"]}
layer("TransformerEncoderLayer", 4, 2, 6, 0.0, on=SOURCE, call={"src_key_padding_mask": PADDING}, **BLOCK)
layer("TransformerDecoderLayer", 4, 2, 6, 0.0, on=(TARGET, SOURCE, CAUSAL), call={"tgt_is_causal": True}, **BLOCK)
layer("TransformerEncoder", Row("TransformerEncoderLayer", (4, 2, 6, 0.0), {"bias": False}, ()), 2, on=SOURCE)
layer("TransformerDecoder", Row("TransformerDecoderLayer", (4, 2, 6, 0.0), {}, ()), 2, on=(SOURCE, SOURCE))
layer(
    "Transformer", 4, 2, 1, 1, 6, 0.0, batch_first=True, on=(SOURCE, TARGET),
    call={"tgt_mask": CAUSAL, "src_key_padding_mask": PADDING, "memory_key_padding_mask": PADDING},
)  # fmt: skip

# Recurrence
STEPS = normal(3, 2, 4)
layer("RNN LSTM GRU", 4, 3, on=STEPS, num_layers=[1, 2], bidirectional=BOTH)
layer("RNN LSTM GRU", 4, 3, on=STEPS, bias=False, batch_first=True)
layer("RNN", 4, 3, 2, "relu", on=(STEPS, normal(2, 2, 3)))
layer("GRU", 4, 3, 2, on=(MATRIX, normal(2, 3)), dropout=1.0)
layer("LSTM", 4, 3, on=(STEPS, (normal(2, 2, 2), normal(2, 2, 3))), proj_size=2, bidirectional=True)
layer("RNNCell LSTMCell GRUCell", 4, 2, on=MATRIX, bias=BOTH)
layer("RNNCell", 4, 2, True, "relu", on=(normal(4), normal(2)))
layer("LSTMCell", 4, 2, on=(MATRIX, (normal(3, 2), normal(3, 2))))

# Containers
DENSE = Row("Linear", (4, 4), {}, ())
layer("Sequential", DENSE, Row("ReLU", (), {}, ()), Row("Sequential", (DENSE,), {}, ()), on=MATRIX)
layer("DataParallel", DENSE, on=MATRIX)

# Large enough for the CPU kernels to cut them by samples, rows, groups, outputs or planes, into unequal tiles.
PLANES = normal(3, 13, 67, 61)
LARGE = [
    Row("conv1d", (normal(3, 16, 5003), normal(6, 16, 7), normal(6)), {"stride": 2, "padding": 5, "dilation": 2}),
    Row("conv2d", (normal(37, 16, 9, 11), normal(20, 16, 3, 3), normal(20)), {"padding": 1}),
    Row("conv2d", (normal(1, 3, 131, 127), normal(16, 3, 7, 7)), {"stride": 2, "padding": 3}),
    Row("conv2d", (PLANES, normal(5, 13, 4, 3)), {"padding": "same", "dilation": (1, 2)}),
    Row("conv2d", (normal(2, 67, 23, 21), normal(134, 1, 3, 3), normal(134)), {"padding": 1, "groups": 67}),
    Row("conv2d", (normal(1, 128, 9, 9), normal(99, 128, 3, 3), normal(99)), {"padding": 1}),
    Row("conv2d", (normal(3, 300, 27, 25), normal(7, 300, 1, 1)), {}),
    Row("conv3d", (normal(2, 6, 13, 17, 15), normal(4, 3, 3, 3, 3)), {"padding": (1, 0, 2), "groups": 2}),
    Row("conv_transpose2d", (normal(3, 32, 33, 31), normal(32, 5, 4, 3)), {"stride": 2, "output_padding": 1}),
    Row("max_pool2d", (PLANES, 3, 2, 1), {"ceil_mode": True, "return_indices": True}),
    Row("max_pool2d", (PLANES, 2), {}),
    Row("avg_pool2d", (PLANES, 3, 2, 1), {"ceil_mode": True, "count_include_pad": False}),
    Row("adaptive_avg_pool2d", (PLANES, (7, 5)), {}),
    Row("adaptive_max_pool2d", (PLANES, (7, 5)), {}),
    Row("BatchNorm2d", (13,), {}, (PLANES,)),
    Row("GroupNorm", (13, 13), {}, (PLANES,)),
    Row("LayerNorm", (61,), {}, (PLANES,)),
    Row("cross_entropy", (PLANES, classes(13, 3, 67, 61)), {"ignore_index": 1}),
]


class Run:
    """One row in one library. All numbers come from NumPy, so that both libraries see the same."""

    def __init__(self, torch, row, dtype="float64", device="cpu", column_major=False):
        self.torch, self.row, self.device, self.column_major = torch, row, device, column_major
        self.dtype, self.rng = getattr(torch, dtype), np.random.default_rng(0)
        self.leaves, self.found = {}, {}

    def tensor(self, values):
        values = np.asarray(values)
        if values.dtype.kind != "f":
            return self.torch.tensor(values).to(self.device)
        return self.torch.tensor(np.asarray(np.round(values * 4096) / 4096)).to(self.device, self.dtype)

    def make(self, spec):
        if isinstance(spec, Row):
            source = self.torch.nn.functional if spec.inputs is None else self.torch.nn
            return getattr(source, spec.name)(*self.make(spec.args), **self.make(spec.options))
        if isinstance(spec, Data):
            x = self.tensor(spec.draw(self.rng))
            name = f"argument {len(self.leaves)}"
            self.leaves[name] = x.requires_grad_(spec.tracked)
            if self.column_major and x.ndim > 1:
                backward = tuple(reversed(range(x.ndim)))
                return x.permute(backward).contiguous().permute(backward)
            return x.clone() if spec.tracked else x
        if isinstance(spec, dict):
            return {name: self.make(value) for name, value in spec.items()}
        return tuple(map(self.make, spec)) if isinstance(spec, tuple) else spec

    def layer(self):
        module = self.make(self.row).to(self.device, self.dtype)
        drawn = {name: self.tensor(self.rng.uniform(-1, 1, x.shape)) for name, x in module.named_parameters()}
        module.load_state_dict(drawn, strict=False)
        self.leaves |= dict(module.named_parameters())
        return module

    def note(self, name, value):
        """Keep the dtype and values of each tensor in ``value``, and give the tensors."""
        if isinstance(value, tuple):
            return [x for at, part in enumerate(value) for x in self.note(f"{name} {at}", part)]
        if value is None:
            return []
        host = value.detach().cpu().double().numpy().copy()
        self.found[name] = (str(value.dtype).removeprefix("torch."), host)
        return [value]

    def differentiate(self, name, results, again):
        wanted = {key: x for key, x in self.leaves.items() if x.requires_grad}
        terms = [(y * self.tensor(self.rng.uniform(-1, 1, y.shape))) for y in results if y.is_floating_point()]
        total = sum((term * (term if again else 1)).sum() for term in terms)
        if not (wanted and getattr(total, "requires_grad", False)):
            return []
        found = self.torch.autograd.grad(total, [*wanted.values()], create_graph=again, allow_unused=True)
        found = [self.torch.zeros_like(x) if g is None else g for g, x in zip(found, wanted.values())]
        return [x for key, g in zip(wanted, found) for x in self.note(f"{name} of {key}", g)]

    def outputs(self):
        if self.row.inputs is None:
            return self.note("result", self.make(self.row))
        return self.note("result", self.layer()(*self.make(self.row.inputs), **self.make(self.row.keywords)))

    def results(self, order=1):
        """The values, the derivatives up to ``order``, and what the call left in its arguments and its layer."""
        if self.row.inputs is None:
            outputs, module = self.note("result", self.make(self.row)), None
        else:
            module, inputs, keywords = self.layer(), self.make(self.row.inputs), self.make(self.row.keywords)
            outputs = self.note("result", module(*inputs, **keywords))
        gradients = self.differentiate("gradient", outputs, again=order > 1)
        if order > 1:
            self.differentiate("second derivative", gradients, again=False)
        for name, x in (self.leaves | (module.state_dict() if module is not None else {})).items():
            self.note(name, x)
        if module is not None:
            self.note("result in eval mode", module.eval()(*inputs, **keywords))
        return self.found
