"""The digits and ResNet-18 examples."""

import runpy
from pathlib import Path

import pytest

import ndtensor.torch as torch

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_digits_network_learns_and_resumes_exactly(tmp_path, capsys):
    main = runpy.run_path(EXAMPLES / "digits_cnn.py")["main"]
    whole, broken = (["--epochs", "3", "--out", str(tmp_path / name)] for name in ("whole", "broken"))
    main(whole)
    assert float(capsys.readouterr().out.split()[2].rstrip("%")) > 97
    assert (tmp_path / "whole" / "loss.png").read_bytes().startswith(b"\x89PNG")
    main([*broken, "--stop-after", "1"])
    with pytest.raises(SystemExit):
        main(broken)
    main([*broken, "--resume"])
    first, second = (torch.load(tmp_path / name / "checkpoint.pt") for name in ("whole", "broken"))
    assert first["history"] == second["history"]
    assert all(torch.equal(value, second["model"][key]) for key, value in first["model"].items())


@pytest.mark.torch
def test_resnet18_gives_pytorchs_logits_with_the_published_weights(capsys):
    pytorch, example = pytest.importorskip("torch"), runpy.run_path(EXAMPLES / "resnet18.py")
    from safetensors.torch import load_file

    weights, photo, logits = example["published_weights"](), example["read_photo"](example["sample_photo"]()), []
    for library, load in [(torch, torch.load), (pytorch, load_file)]:
        model = example["resnet18"](library).eval()
        model.load_state_dict(load(weights))
        with library.no_grad():
            logits.append(model(library.from_numpy(photo)).numpy())
    assert abs(logits[0] - logits[1]).max() < 1e-4
    example["main"]([])
    assert {"palace", "castle", "monastery"} <= set(capsys.readouterr().out.split())
