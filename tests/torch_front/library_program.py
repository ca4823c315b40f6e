"""A PyTorch program over timm, torchvision, torchdiffeq and safetensors. It saves what it computes in a folder.

The first run, under PyTorch, leaves its weights there for the second.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
import torchdiffeq
import torchvision
from PIL import Image
from sklearn.datasets import load_sample_image
from torchvision import transforms
from torchvision.transforms import functional as TF

FOLDER, results = Path(sys.argv[1]), {}
PHOTO = Image.fromarray(load_sample_image("china.jpg"))
IMAGES = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 3, 64, 64)).astype(np.float32))


def of_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=5, **options)


MODELS = {
    "resnet": of_timm("test_resnet"),
    "efficientnet": of_timm("test_efficientnet"),
    "convnext": of_timm("test_convnext"),
    "nfnet": of_timm("test_nfnet"),
    "byobnet": of_timm("test_byobnet"),
    "vit": of_timm("test_vit", img_size=64),
    "mambaout": of_timm("test_mambaout"),
    "swin": of_timm("swin_tiny_patch4_window7_224", img_size=64, embed_dim=12, depths=(2, 1), num_heads=(2, 4)),
    "mixer": lambda: timm.models.MlpMixer(5, 64, num_blocks=2, embed_dim=16),
    "poolformer": lambda: timm.models.MetaFormer(3, 5, depths=(1, 1), dims=(8, 16)),
    "densenet": lambda: torchvision.models.DenseNet(4, (2, 2), 8, num_classes=5),
    "shufflenet": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=5),
    "mobilenet": lambda: torchvision.models.mobilenet_v3_small(width_mult=0.25, num_classes=5),
}
# Each takes an image or a tensor.
TRANSFORMS = {
    "resize": transforms.Resize(20),
    "crop": transforms.Compose([transforms.CenterCrop(16), transforms.Pad(2, padding_mode="reflect")]),
    "flip": transforms.Compose([transforms.RandomHorizontalFlip(1), transforms.RandomVerticalFlip(1)]),
    "grey": transforms.Grayscale(3),
    "jitter": lambda x: TF.adjust_hue(TF.adjust_saturation(TF.adjust_contrast(x, 1.3), 0.6), 0.1),
    "blur": transforms.GaussianBlur(5, (1.0, 1.0)),
    "rotate": transforms.RandomRotation((25, 25), transforms.InterpolationMode.BILINEAR),
    "perspective": lambda x: TF.perspective(
        x, [[0, 0], [40, 0], [40, 30], [0, 30]], [[3, 2], [37, 1], [39, 28], [1, 25]]
    ),
    "sharpen": lambda x: TF.autocontrast(TF.adjust_sharpness(x, 2.0)),
}


def note(name, x):
    results[name] = x.detach().numpy()


def with_shared_weights(name, model):
    if (path := FOLDER / f"{name}.safetensors").exists():
        model.load_state_dict(safetensors.torch.load_file(path))
    else:
        for x in model.parameters():  # many start as zeros, which would hide a branch
            x.data += 0.05 * torch.randn_like(x)
        safetensors.torch.save_file({key: x.contiguous() for key, x in model.state_dict().items()}, path)
    return model


def models():
    for name, make in MODELS.items():
        model = with_shared_weights(name, make()).eval()
        note(f"{name}/scores", scores := model(IMAGES))
        torch.nn.functional.cross_entropy(scores, torch.tensor([1, 3])).backward()
        note(f"{name}/gradients", torch.cat([x.grad.flatten() for x in model.parameters() if x.grad is not None]))


def images():
    small, to_tensor = PHOTO.resize((48, 32)), transforms.ToTensor()
    for name, transform in TRANSFORMS.items():
        note(f"{name}/image", transforms.Normalize((0.5,), (0.25,))(to_tensor(transform(small))))
        note(f"{name}/tensor", transform(to_tensor(small)))
    note("bytes/tensor", TF.equalize(TF.posterize(transforms.PILToTensor()(small), 3)))
    note("grid/tensor", torchvision.utils.make_grid(IMAGES, normalize=True))
    drawn = [
        transforms.RandomResizedCrop(16),
        transforms.PILToTensor(),
        transforms.RandAugment(8),
        transforms.AugMix(),
        transforms.ColorJitter(0.2, 0.2, 0.2, 0.1),
    ]
    augment = transforms.Compose([*drawn, transforms.ConvertImageDtype(torch.float32), transforms.RandomErasing(1)])
    note("augmented/shape", torch.tensor(torch.stack([augment(small) for _ in range(8)]).shape))


def adjoint():
    layers = torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)
    field = with_shared_weights("field", torch.nn.Sequential(*layers)).double()
    start, times = torch.tensor([[2.0, 0.0]]).double().requires_grad_(), torch.linspace(0, 1, 5).double()
    parameters = tuple(field.parameters())
    path = torchdiffeq.odeint_adjoint(lambda t, y: field(y) * t.cos(), start, times, adjoint_params=parameters)
    path.square().sum().backward()
    note("ode/path", path)
    note("ode/gradients", torch.cat([x.grad.flatten() for x in (start, *parameters)]))


def photo():
    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except Exception as error:
        if not type(error).__module__.startswith(("huggingface_hub", "httpx")):
            raise
        return  # the hub cannot be reached
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        note("photo/chances", model(transform(PHOTO).unsqueeze(0)).softmax(-1)[0])


torch.manual_seed(0)
for part in (models, images, adjoint, photo):
    part()
np.savez(FOLDER / f"{torch.__name__}.npz", **results)
