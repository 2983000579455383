"""Seeded models and data for the benchmark. Each is written once, when it is first asked for."""

import pickle
import sys
import warnings
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import skops.io
import torch
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from torch import nn

# name: (shape of a sample, classes)
TASKS = {"table": ((100,), 2), "classes": ((64,), 10), "images": ((3, 16, 16), 10)}


def draw(task, rows, seed):
    """Overlapping clouds in the unit cube."""
    shape, classes = TASKS[task]
    centres = np.random.default_rng(0).standard_normal((classes, *shape), np.float32)
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    x = rng.standard_normal((rows, *shape), np.float32)
    x += centres[y] * np.float32(4 / np.prod(shape) ** 0.5)
    x *= 0.12
    x += 0.5
    return x.clip(0, 1, out=x), y


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()

        def normalised(size, channels, step):
            return nn.Sequential(nn.Conv2d(channels, outputs, size, step, size // 2), nn.BatchNorm2d(outputs))

        self.body = nn.Sequential(normalised(3, inputs, stride), nn.ReLU(), normalised(3, outputs, 1))
        self.skip = normalised(1, inputs, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu()


def resnet18():
    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Block(a, b, 1 + (b > a)) for a, b in pairwise(widths)]
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)).eval()


def trained(name):
    torch.manual_seed(0)
    if name in ("relu", "tanh", "gelu"):
        bend = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}[name]
        task, layers = "classes", [nn.Linear(64, 64), bend(), nn.Linear(64, 64), bend(), nn.Linear(64, 10)]
    else:
        second = {
            "cnn": [nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU()],
            "pooled": [nn.MaxPool2d(2)],
            "residual": [Block(8, 8, 2)],
        }
        task, layers = (
            "images",
            [nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), *second[name], nn.Flatten(), nn.Linear(128, 10)],
        )
    network, (x, y) = nn.Sequential(*layers), map(torch.from_numpy, draw(task, 8192, 1))
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=1e-3)
    for index in torch.randint(len(x), (1000, 128)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[index]), y[index]).backward()
        optimiser.step()
    return network.eval(), x[:1]


def write_model(path):
    estimators = {
        "linear": (LinearSVC(), "table"),
        "rbf": (SVC(), "table"),
        "votes": (SVC(kernel="linear"), "classes"),
        "mlp": (MLPClassifier((64,), random_state=0), "classes"),
    }
    if path.stem in estimators:
        estimator, task = estimators[path.stem]
        estimator.fit(*draw(task, 2000, 1))
        with path.open("wb") as file:
            {".pkl": pickle.dump, ".joblib": joblib.dump, ".skops": skops.io.dump}[path.suffix](
                estimator, file
            )
        return
    network, example = (
        (resnet18(), torch.zeros(1, 3, 224, 224)) if path.stem == "resnet18" else trained(path.stem)
    )
    if path.suffix == ".pt":
        torch.save(network, path)
    else:
        torch.onnx.export(network, (example,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})


def write_data(path):
    """The name is TASK-ROWS.FORMAT."""
    task, rows = path.stem.split("-")
    if task == "photos":  # labelled by the network itself, so that every one has to be attacked
        x = np.random.default_rng(0).integers(256, size=(int(rows), 3, 224, 224), dtype=np.uint8)
        with torch.no_grad():
            y = torch.cat(list(map(resnet18(), (torch.from_numpy(x) / 255).split(10)))).argmax(1).numpy()
    else:
        x, y = draw(task, int(rows), 2)
    if path.suffix == ".npz":
        np.savez(path, x=x, y=y)
    elif path.suffix == ".npy":
        np.save(path, x)
        np.save(path.with_suffix(".labels.npy"), y)
    else:
        table = pd.DataFrame(x).add_prefix("f").assign(label=y)
        table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(
            path, index=False, float_format="%.5f"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in map(Path, sys.argv[1:]):
        (write_data if "-" in path.stem else write_model)(path)
