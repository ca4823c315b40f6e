"""Find the rotation, zoom and shift between two images, by gradients through ``scipy.ndimage``.

The second image is simulated, so the fit can be compared with the truth.

python examples/image_registration.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import ndtensor as xp
import ndtensor.scipy

ndtensor.scipy.install()

from scipy import ndimage, optimize  # noqa: E402

NAMES = ("angle", "log zoom", "shift down", "shift across")
TRUE = np.array([0.3, -0.08, 0.06, -0.09])  # the shifts are fractions of the side
SIDE = 128


def warp(image, parameters):
    """The image, turned and zoomed about its centre and then shifted."""
    angle, log_zoom, shift = parameters[0], parameters[1], parameters[2:]
    cos, sin, centre = np.cos(angle), np.sin(angle), np.full(2, (SIDE - 1) / 2)
    matrix = np.exp(log_zoom) * np.stack([cos, -sin, sin, cos]).reshape(2, 2)
    return ndimage.affine_transform(image, matrix, centre - matrix @ centre + SIDE * shift, mode="nearest")


def mismatch(parameters, moving, fixed, blur):
    return np.mean(ndimage.gaussian_filter(warp(moving, parameters) - fixed, blur) ** 2)


def simulated():
    """A disc with a random texture, and a noisy view of it from elsewhere."""
    rng, (rows, columns) = np.random.default_rng(0), np.indices((SIDE, SIDE)) - SIDE / 2
    texture = sum(ndimage.gaussian_filter(rng.normal(size=rows.shape), size) * size for size in (2, 8))
    moving = (1 + texture) * ndimage.gaussian_filter(1.0 * (np.hypot(rows, 1.4 * columns) < 0.35 * SIDE), 1)
    return moving, warp(moving, TRUE) + rng.normal(0, 0.05, moving.shape)


def draw(path, moving, fixed, found):
    figure, moved = Figure(figsize=(10, 2.8), layout="constrained"), warp(moving, found)
    panels = {"moving": moving, "fixed": fixed, "difference before": moving - fixed, "difference after": moved - fixed}
    for axes, (title, image) in zip(figure.subplots(1, 4), panels.items()):
        axes.imshow(image, "RdBu_r", vmin=-2, vmax=2)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main(path="image_registration.png"):
    (moving, fixed), found = simulated(), np.zeros(4)
    for blur in (8.0, 3.0, 1.0):  # coarse to fine, which avoids local minima
        found = optimize.minimize(xp.value_and_grad(mismatch), found, (moving, fixed, blur), jac=True).x
    print(f"{'':14}{'true':>8}{'fitted':>8}")
    for name, true, fitted in zip(NAMES, TRUE, found):
        print(f"{name:14}{true:8.3f}{fitted:8.3f}")
    draw(path, moving, fixed, found)
    print(f"drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
