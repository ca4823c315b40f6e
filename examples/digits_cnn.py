"""Train a small convolutional network on handwritten digits, with a checkpoint after each epoch.

Stop it at any time, with Ctrl-C or --stop-after. With --resume it then ends on exactly the weights of an unbroken run.
The data are the 8x8 digits of Alpaydin and Kaynak (1998), as bundled with scikit-learn.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import ndtensor.torch as torch
import ndtensor.torch.nn.functional as F
from ndtensor.torch import nn
from ndtensor.torch.utils.data import DataLoader, TensorDataset


def datasets():
    """The training set, and a quarter of the digits that is held out."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    x, x_held, y, y_held = train_test_split(images, digits.target, stratify=digits.target, random_state=0)
    return [TensorDataset(torch.tensor(a), torch.tensor(b)) for a, b in [(x, y), (x_held, y_held)]]


def network():
    def block(before, after):
        return nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()

    return nn.Sequential(
        *block(1, 16), *block(16, 32), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 4 * 4, 10)
    )


def train_one_epoch(model, loader, optimizer, bar):
    """The mean loss."""
    model.train()
    total = 0.0
    for images, labels in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
        bar.update()
    return total / len(loader.dataset)


@torch.no_grad()
def evaluate(model, dataset):
    """The mean loss and the accuracy."""
    images, labels = dataset.tensors
    logits = model.eval()(images)
    return F.cross_entropy(logits, labels).item(), (logits.argmax(dim=1) == labels).float().mean().item()


def plot(history, path):
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="cross-entropy", yscale="log", title="Loss on the digits")
    for name, losses in history.items():
        axes.plot(range(1, len(losses) + 1), losses, marker="o", label=name)
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    figure.savefig(path, dpi=150)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("build/digits"), help="the folder for checkpoint and plot")
    parser.add_argument("--epochs", type=int, default=10, help="the length of the whole schedule")
    parser.add_argument("--stop-after", type=int, metavar="EPOCH", help="end early, as if interrupted")
    parser.add_argument("--resume", action="store_true", help="go on from the folder's checkpoint")
    args = parser.parse_args(arguments)
    checkpoint, chart = args.out / "checkpoint.pt", args.out / "loss.png"
    last = args.epochs if args.stop_after is None else min(args.epochs, args.stop_after)
    if last < 1:
        parser.error("--epochs and --stop-after must be at least 1")
    if args.resume and not checkpoint.exists():
        parser.error(f"there is no {checkpoint} to resume from")
    if checkpoint.exists() and not args.resume:
        parser.error(f"{checkpoint} exists; pass --resume, or another --out")

    torch.manual_seed(0)
    training, held_out = datasets()
    loader = DataLoader(training, batch_size=32, shuffle=True)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=args.epochs)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    history = {"training": [], "held out": []}
    if args.resume:
        saved = torch.load(checkpoint)
        if saved["scheduler"]["T_max"] != args.epochs:
            parser.error(f"the checkpoint is from a run with --epochs {saved['scheduler']['T_max']}")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        history = saved["history"]
        torch.set_rng_state(saved["random"])  # for the shuffling and the dropout

    args.out.mkdir(parents=True, exist_ok=True)
    done = len(history["training"])
    with tqdm(total=args.epochs * len(loader), initial=done * len(loader), unit="batch") as bar:
        for epoch in range(done + 1, last + 1):
            bar.set_description(f"epoch {epoch}")
            history["training"].append(train_one_epoch(model, loader, optimizer, bar))
            history["held out"].append(evaluate(model, held_out)[0])
            scheduler.step()
            bar.set_postfix(loss=history["training"][-1])
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**states, "history": history, "random": torch.get_rng_state()}, checkpoint)

    plot(history, chart)
    print(f"held-out accuracy: {evaluate(model, held_out)[1]:.1%} of {len(held_out)} digits")
    print(f"checkpoint: {checkpoint}\nloss plot: {chart}")


if __name__ == "__main__":
    main()
