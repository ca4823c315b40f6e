"""Classify a photo with ResNet-18 and its published ImageNet weights, without PyTorch.

The weights are timm/resnet18.a1_in1k (Wightman, Touvron and Jégou, 2021), a 47 MB download on the first run.
The default photo is scikit-learn's china.jpg, by danielbuechele (flickr.com/photos/danielbuechele), under CC BY 2.0.
"""

import argparse
import importlib.resources
from pathlib import Path

import numpy as np

import ndtensor.torch

REPOSITORY = "timm/resnet18.a1_in1k"
SIDE, CROP = 224, 0.95  # these four are from the weights' config.json
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resnet18(torch=ndtensor.torch):
    """The network with new random weights. ``torch`` is ``ndtensor.torch`` or PyTorch itself."""
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self, before, after, stride):
            super().__init__()
            self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
            self.bn1 = nn.BatchNorm2d(after)
            self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
            self.bn2 = nn.BatchNorm2d(after)
            self.relu = nn.ReLU(inplace=True)
            self.downsample = nn.Identity()
            if stride > 1:
                self.downsample = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

        def forward(self, x):
            out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            out += self.downsample(x)
            return self.relu(out)

    net = nn.Sequential()
    net.add_module("conv1", nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False))
    net.add_module("bn1", nn.BatchNorm2d(64))
    net.add_module("relu", nn.ReLU(inplace=True))
    net.add_module("maxpool", nn.MaxPool2d(3, stride=2, padding=1))
    for number, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        net.add_module(f"layer{number}", nn.Sequential(Block(before, after, after // before), Block(after, after, 1)))
    net.add_module("avgpool", nn.AdaptiveAvgPool2d(1))
    net.add_module("flatten", nn.Flatten())
    net.add_module("fc", nn.Linear(512, 1000))
    return net


def published_weights():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, "model.safetensors")


def sample_photo():
    return importlib.resources.files("sklearn") / "datasets" / "images" / "china.jpg"


def read_photo(path):
    """The upright photo's centre as a normalised batch of one, in a NumPy array."""
    from PIL import Image, ImageOps

    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file).convert("RGB")
    square = ImageOps.fit(photo, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    return np.ascontiguousarray(((np.asarray(square) / 255 - MEAN) / STD).transpose(2, 0, 1)[None], np.float32)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", nargs="?", type=Path, help="an image file (default: a temple tower by a lake)")
    parser.add_argument("--weights", type=Path, help="a local state dict, in place of the download")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(arguments)
    torch = ndtensor.torch
    try:
        batch = read_photo(args.photo or sample_photo())
    except OSError as error:
        parser.error(f"cannot read the photo: {error}")

    model = resnet18()
    model.load_state_dict(torch.load(args.weights or published_weights(), map_location="cpu"))
    model.to(args.device).eval()
    with torch.no_grad():
        best = model(torch.from_numpy(batch).to(args.device))[0].softmax(dim=0).topk(5)

    lines = Path(__file__).with_name("imagenet_classes.txt").read_text(encoding="utf-8").splitlines()
    names = [line for line in lines if not line.startswith("#")]
    for share, index in zip(best.values.tolist(), best.indices.tolist()):
        print(f"{share:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
