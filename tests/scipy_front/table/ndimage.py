import numpy as np

from tests.scipy_front.table.case import Constant, a, between, case, complex_normal, normal

IMAGE, LINE, VOLUME, ZERO, CVAL = normal(6, 5), normal(7), normal(4, 3, 5), np.zeros((6, 5)), a(0.7)
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
EVERY = {"mode": [*MODES, "grid-constant", "grid-wrap", "grid-mirror"]}
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
TIED = a(0, 1, 1, 3, 4, 4, 2, -1, -1, 5)

for name in ("convolve", "correlate"):
    case(f"ndimage.{name}", IMAGE, normal(3, 4), cval=CVAL, each=EVERY)
    case(f"ndimage.{name}", IMAGE, normal(2, 3), origin=(-1, 1))
    case(f"ndimage.{name}", VOLUME, normal(2, 3), axes=(0, 2))
    case(f"ndimage.{name}", complex_normal(4, 4), complex_normal(3, 2))
    case(f"ndimage.{name}", ZERO, np.zeros((3, 3)), _step=1e-3)
    case(f"ndimage.{name}", Constant(np.arange(30).reshape(6, 5)), normal(3, 3), output=np.float64)
    case(f"ndimage.{name}1d", IMAGE, normal(4), each={"axis": [0, -1], "origin": [0, 1, -2]})
    case(f"ndimage.{name}1d", normal(3), normal(11), each={"mode": MODES})
case("ndimage.gaussian_filter", IMAGE, a(0.8, 1.2), cval=CVAL, each={"mode": MODES})
case("ndimage.gaussian_filter", IMAGE, a(0.9), each={"order": [1, (2, 3)]})
case("ndimage.gaussian_filter", VOLUME, (1, 0), mode=("wrap", "mirror"), radius=2, axes=(2, 0))
case("ndimage.gaussian_filter", ZERO, 1.0, truncate=2.0)
case("ndimage.gaussian_filter1d", IMAGE, a(0.7), axis=0, order=1)
case("ndimage.gaussian_laplace", IMAGE, a(0.9), each={"axes": [None, (1,)], "truncate": [3.0]})
case("ndimage.gaussian_gradient_magnitude", IMAGE, a(0.9), mode=("wrap", "nearest"))
case("ndimage.laplace", VOLUME, cval=CVAL, each={"mode": MODES[:2], "axes": [None, (0, 1)]})
for name in ("sobel", "prewitt"):
    case(f"ndimage.{name}", VOLUME, cval=CVAL, each={"axis": [0, -1], "mode": MODES[:2]})
case("ndimage.uniform_filter", IMAGE, cval=CVAL, each={"size": [3, (2, 4)], "mode": MODES[:3]})
case("ndimage.uniform_filter1d", IMAGE, 4, axis=0, origin=1)
for name in ("minimum", "maximum", "median"):
    case(f"ndimage.{name}_filter", IMAGE, 3, cval=CVAL, each={"mode": MODES})
    case(f"ndimage.{name}_filter", IMAGE, footprint=CROSS, origin=(1, 0))
    case(f"ndimage.{name}_filter", VOLUME, (2, 4), axes=(0, 2))
    case(f"ndimage.{name}_filter", LINE, 4)
    case(f"ndimage.{name}_filter", TIED, 3, mode="wrap", _is_smooth=False)
for name in ("minimum", "maximum"):
    case(f"ndimage.{name}_filter1d", IMAGE, 4, axis=0, origin=-1)
case("ndimage.rank_filter", IMAGE, size=3, each={"rank": [0, 2, -2]})
case("ndimage.percentile_filter", IMAGE, size=(2, 3), each={"percentile": [20, -10, 100]})

POINTS = between(-9, 14, 2, 30)
case("ndimage.map_coordinates", IMAGE, POINTS, cval=CVAL, each={"order": [0, 1, 2, 3], **EVERY})
case("ndimage.map_coordinates", IMAGE, between(0, 4, 2, 3, 2), each={"order": [3, 4, 5], "prefilter": [False, True]})
case(
    "ndimage.map_coordinates",
    normal(90),
    between(-20, 110, 1, 20),
    each={"order": [2, 3, 5], "mode": ["reflect", "mirror", "nearest", "grid-wrap"]},
)
case("ndimage.map_coordinates", complex_normal(4, 3, 5), between(0, 2, 3, 4))
case("ndimage.map_coordinates", IMAGE, a([1, 2, 0, 5], [3, 3, 0, 4]), mode="mirror")
case("ndimage.map_coordinates", normal(1, 4), between(-1, 3, 2, 5), each={"mode": MODES, "order": [1]})
HALVES = Constant(np.arange(-13, 14, 0.5)[None])
case("ndimage.map_coordinates", normal(4), HALVES, each={"order": [0, 1], "mode": EVERY["mode"][1:-1]})
case("ndimage.shift", IMAGE, a(0.3, -1.6), cval=CVAL, each={"order": [1, 3], **EVERY})
case("ndimage.shift", IMAGE, a(0, 0), each={"mode": ["mirror", "nearest", "grid-wrap"]})
case("ndimage.shift", VOLUME, a(0.4))
case("ndimage.zoom", IMAGE, each={"zoom": [1.5, (0.5, 2), 1, 0.2], "order": [0, 1, 3]})
case("ndimage.zoom", IMAGE, 1.7, grid_mode=True, each={"mode": ["reflect", "grid-constant", "nearest"]})
case("ndimage.rotate", IMAGE, a(25), each={"reshape": [False, True], "order": [1, 3], "mode": ["constant", "mirror"]})
case("ndimage.rotate", VOLUME, a(-70), axes=(2, 0), mode="nearest")
case("ndimage.rotate", IMAGE, a(0), reshape=False, mode="mirror")
case("ndimage.rotate", IMAGE, 90)
MATRIX = np.eye(2) + normal(2, 2) / 5
case("ndimage.affine_transform", IMAGE, MATRIX, a(0.3, -0.2), each={"order": [1, 3], "mode": MODES})
case("ndimage.affine_transform", IMAGE, np.eye(2), a(0, 0), mode="reflect")
case("ndimage.affine_transform", IMAGE, a(0.9, 1.13), a(0.21), output_shape=(4, 7))
case("ndimage.affine_transform", IMAGE, np.c_[MATRIX, a(0.3, 0.1)], mode="wrap")
case("ndimage.affine_transform", VOLUME, normal(3, 2) / 3, 1.1, (3, 4), mode="mirror")
case("ndimage.spline_filter", IMAGE, each={"order": [2, 3], "mode": ["mirror", "reflect", "grid-wrap"]})
case("ndimage.spline_filter1d", normal(70, 2), axis=0, each={"order": [1, 3], "mode": ["constant", "nearest", "wrap"]})
