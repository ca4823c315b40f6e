"""timm, torchvision, torchdiffeq and safetensors give PyTorch's results under ``ndtensor run --as-torch``."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = Path(__file__).with_name("library_program.py")
BUILDINGS = {483, 663, 698}  # castle, monastery and palace, among ImageNet's classes

# The compiled ops of torchvision do not load beside a CPU build of PyTorch, and its import needs two to be declared.
WITH_PYTORCH = """
import runpy, sys, torch
for name in ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


@pytest.mark.torch
def test_results_are_pytorchs(tmp_path):
    for runner in (["-c", WITH_PYTORCH], ["-m", "ndtensor", "run", "--as-torch"]):
        done = subprocess.run([sys.executable, *runner, PROGRAM, tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    with np.load(tmp_path / "ndtensor.torch.npz") as ours, np.load(tmp_path / "torch.npz") as theirs:
        assert ours.files == theirs.files
        for name, wanted in theirs.items():
            tolerance = (1e-4 if wanted.dtype == np.float32 else 1e-7) * abs(wanted).max()
            np.testing.assert_allclose(ours[name], wanted, rtol=0, atol=tolerance, err_msg=name, strict=True)
        if "photo/chances" not in ours:
            pytest.skip("all else agrees, but ResNet-18's weights could not be downloaded")
        assert set(np.argsort(ours["photo/chances"])[-5:]) > BUILDINGS
