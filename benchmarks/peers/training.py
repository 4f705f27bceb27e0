"""One trial in plain PyTorch, which all peers share."""

import json
import uuid
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

FLOORS = 0.0, 0.1


def read_work(folder: str) -> dict:
    return json.loads(Path(folder, "work.json").read_text())


def load(folder: str, split: str, classes: tuple[int, ...] | None) -> TensorDataset:
    """A pair's network is tested on all classes, so that the pairs can be coupled."""
    x, y = (np.load(Path(folder, f"{split}-{part}.npy")) for part in "xy")
    if classes and split != "test":
        own = np.isin(y, classes)
        x, y = x[own], (y[own] == classes[1]).astype(np.int64)
    return TensorDataset(torch.from_numpy(x) / 255, torch.from_numpy(y))


def splits(folder: str, config: dict, kept: bool) -> list[TensorDataset]:
    classes = tuple(config["classes"]) if "classes" in config else None
    return [(_kept if kept else load)(folder, split, classes) for split in ("train", "validation", "test")]


_kept = lru_cache(3)(load)


def small_cnn(config: dict) -> nn.Module:
    features = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU(), nn.MaxPool2d(2)
    hidden = nn.Dropout(config["dropout_1"]), nn.Flatten(), nn.Linear(576, 16), nn.ReLU()
    model = nn.Sequential(*features, *hidden, nn.Dropout(config["dropout_2"]), nn.Linear(16, 2))
    for weights in model.parameters():
        (nn.init.zeros_ if weights.dim() == 1 else nn.init.xavier_uniform_)(weights)
    return model


def adadelta(weights: Iterator[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.Adadelta(weights, 1.0, rho=0.95, eps=1e-7)


def confusion_objective(logits: Tensor, y: Tensor, user_matrix: Tensor) -> Tensor:
    cells = functional.one_hot(y, logits.shape[1]).float().T @ logits.softmax(1)
    return -(user_matrix * cells.clamp(min=1e-30).log()).sum()


def in_memory(data: TensorDataset, batch_size: int, shuffle: bool) -> Iterator[list[Tensor]]:
    for rows in (torch.randperm(len(data)) if shuffle else torch.arange(len(data))).split(batch_size):
        yield [each.index_select(0, rows) for each in data.tensors]


def fit(folder: str, config: dict, tuned: bool) -> Iterator[dict[str, float]]:
    """Yields the validation metrics after each epoch. `tuned` turns on the stock speed-ups."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(tuned)
    torch.manual_seed(config.get("seed", 0))
    work, (train, validation, test) = read_work(folder), splits(folder, config, tuned)
    device = work.get("device", "cpu")
    batches, size = in_memory if tuned else DataLoader, work["batch_size"]
    if "floor" in config:
        model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
        for weights in model.parameters():
            nn.init.zeros_(weights)
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.1, fused=tuned)
        matrix = torch.full((10, 10), config["floor"]).fill_diagonal_(1)
    else:
        model = small_cnn(config).to(
            device, memory_format=torch.channels_last if tuned else torch.contiguous_format
        )
        optimizer, matrix = adadelta(model.parameters()), None

    @torch.no_grad()
    def predict(data: TensorDataset) -> Tensor:
        model.eval()
        return torch.cat([model(x.to(device)) for x, _ in batches(data, size, False)]).cpu()

    for epoch in range(1, work["epochs"] + 1):
        model.train()
        for x, y in batches(train, size, True):
            optimizer.zero_grad()
            logits = model(x.to(device))
            if matrix is None:
                functional.cross_entropy(logits, y.to(device)).backward()
            else:
                confusion_objective(logits, y, matrix).backward()
            optimizer.step()
        if epoch == work["epochs"]:
            save(folder, config, predict(test))
        yield metrics(predict(validation), validation.tensors[1])


def metrics(logits: Tensor, y: Tensor) -> dict[str, float]:
    error = (logits.argmax(1) != y).float().mean().item()
    return {"error": error, "loss": functional.cross_entropy(logits, y).item()}


def save(folder: str, config: dict, logits: Tensor) -> None:
    np.savez(
        Path(folder, "logits", uuid.uuid4().hex), logits=logits.numpy(), classes=config.get("classes", [])
    )
