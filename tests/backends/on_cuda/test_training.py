"""A PyTorch-style program gives the same weights on a GPU as on the CPU."""

import copy

import ndtensor.torch as torch
from ndtensor.testing import assert_close
from ndtensor.torch import nn
from ndtensor.torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.GELU(), nn.MaxPool2d(2))
        self.words = nn.Embedding(5, 4)
        self.attend = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.recur = nn.LSTM(4, 3, batch_first=True)
        self.head = nn.Linear(11, 3)

    def forward(self, images, words):
        text, _ = self.recur(self.attend(self.words(words)))
        return self.head(torch.cat([self.images(images).flatten(1), text[:, -1]], dim=1))


def test_training_and_checkpoints(gpu, tmp_path):
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(8, 1, 6, 6).double(), torch.randint(5, (8, 3)), torch.randint(3, (8,)))
    start, trained = Net().double(), {}
    for device in (gpu, "cpu"):
        model = copy.deepcopy(start).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)
        for batch in DataLoader(data, batch_size=4, pin_memory=True):
            assert all(x.is_pinned() for x in batch)
            images, words, labels = (x.to(device, non_blocking=True) for x in batch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images, words), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        trained[device] = model.state_dict()
    torch.save(trained[gpu], tmp_path / "weights.pt")
    assert_close(torch.load(tmp_path / "weights.pt"), trained[gpu])
    assert_close(torch.load(tmp_path / "weights.pt", map_location="cpu"), trained["cpu"])
    assert not torch.equal(trained["cpu"]["head.weight"], start.head.weight)
