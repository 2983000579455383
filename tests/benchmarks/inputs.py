"""Seeded models and data for the benchmark. Each is written once, when it is first asked for."""

import os
import pickle
import re
import sys
import warnings
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import skops.io
import torch
from lightgbm import LGBMClassifier
from onnxruntime.quantization import quantize_dynamic
from PIL import Image
from pyarrow import csv
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from xgboost import XGBClassifier

from tests.benchmarks import tables

# name: (shape of a sample, classes)
TASKS = {
    "table": ((100,), 2),
    "narrow": ((12,), 2),
    "classes": ((64,), 10),
    "hundred": ((64,), 100),
    "thousand": ((64,), 1000),
    "images": ((3, 16, 16), 10),
}
NETWORKS = "relu tanh gelu layernorm attention lstm int8 cnn pooled residual resnet18".split()  # noqa: SIM905
# name: (estimator, task)
ESTIMATORS = {
    "linear": (LinearSVC(), "table"),
    "rbf": (SVC(), "table"),
    "votes": (SVC(kernel="linear"), "classes"),
    "votes100": (SVC(kernel="linear"), "hundred"),
    "rbf10": (SVC(), "classes"),
    "rbf100": (SVC(), "hundred"),
    "softmax1000": (LogisticRegression(max_iter=20), "thousand"),
    "mlp": (MLPClassifier((64,), random_state=0), "classes"),
    "tree": (DecisionTreeClassifier(random_state=0), "narrow"),
    "forest": (ensemble.RandomForestClassifier(random_state=0), "narrow"),
    "extra": (ensemble.ExtraTreesClassifier(50, max_depth=10, random_state=0), "narrow"),
    "boosted": (ensemble.GradientBoostingClassifier(random_state=0), "narrow"),
    "histogram": (ensemble.HistGradientBoostingClassifier(random_state=0), "narrow"),
    "xgboost": (XGBClassifier(n_estimators=200), "narrow"),
    "xgboost10": (XGBClassifier(n_estimators=30, max_depth=4, max_bin=64), "classes"),
    "lightgbm": (LGBMClassifier(verbose=-1), "narrow"),
    "neighbours": (KNeighborsClassifier(), "narrow"),
    "cubic": (SVC(kernel="poly"), "narrow"),
}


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


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def opaque_layers(name):
    """Networks for the task "classes" that have no proofs."""
    tokens = nn.Unflatten(1, (4, 16))
    attention = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    return {
        "layernorm": [nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 10)],
        "attention": [nn.Linear(64, 64), tokens, attention, nn.Flatten(), nn.Linear(64, 10)],
        "lstm": [tokens, Recurrent(16, 32, batch_first=True), nn.Linear(32, 10)],
    }[name]


def trained(name):
    torch.manual_seed(0)
    if name in ("layernorm", "attention", "lstm"):
        task, layers = "classes", opaque_layers(name)
    elif name in ("relu", "tanh", "gelu"):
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


def write_estimator(path):
    if path.stem in ESTIMATORS:
        estimator, task = ESTIMATORS[path.stem]
        x, y = draw(task, max(2000, 10 * TASKS[task][1]), 1)
        estimator.fit(x, y)
    else:
        estimator, x = tables.pipeline(path.stem), tables.loans(1, 1)[0]
    if path.suffix == ".onnx":
        path.write_bytes(to_onnx(estimator, x[:1]).SerializeToString())
    elif path.suffix in (".json", ".ubj", ".txt"):
        getattr(estimator, "booster_", estimator).save_model(path)
    else:
        with path.open("wb") as file:
            {".pkl": pickle.dump, ".joblib": joblib.dump, ".skops": skops.io.dump}[path.suffix](
                estimator, file
            )


def write_network(path):
    if path.stem == "int8":
        write_network(floats := path.with_stem("relu"))
        quantize_dynamic(floats, path)
        return
    network, example = (
        (resnet18(), torch.zeros(1, 3, 224, 224)) if path.stem == "resnet18" else trained(path.stem)
    )
    if path.suffix == ".pt":
        torch.save(network, path)
    else:
        torch.onnx.export(network, (example,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})


def write_folder(path, rows):
    """JPEG files of 128 × 160 pixels. Beyond the first 500, they are hard links to those."""
    x, y = draw("images", 500, 2)
    names = [path / str(y[at % 500]) / f"{at}.jpg" for at in range(rows)]
    for at, name in enumerate(names):
        name.parent.mkdir(parents=True, exist_ok=True)
        if at < 500:
            pixels = (255 * x[at]).astype(np.uint8).transpose(1, 2, 0).repeat(8, 0).repeat(10, 1)
            Image.fromarray(pixels).save(name, quality=90, subsampling=0)
        else:
            os.link(names[at % 500], name)


def write_data(path):
    """The name is TASK-ROWS.FORMAT."""
    task, rows, suffix = re.split(r"[-.]", path.name, maxsplit=2)
    if suffix == "folder":
        write_folder(path, int(rows))
        return
    if task == "photos":  # labelled by the network itself, so that every one has to be attacked
        x = np.random.default_rng(0).integers(256, size=(int(rows), 3, 224, 224), dtype=np.uint8)
        with torch.no_grad():
            y = torch.cat(list(map(resnet18(), (torch.from_numpy(x) / 255).split(10)))).argmax(1).numpy()
    else:
        x, y = tables.loans(int(rows), 2) if task == "loans" else draw(task, int(rows), 2)
    if suffix == "npz":
        np.savez(path, x=x, y=y)
    elif suffix == "npy":
        np.save(path, x)
        np.save(path.with_suffix(".labels.npy"), y)
    else:
        table = (x if task == "loans" else pd.DataFrame(x).add_prefix("f")).assign(label=y)
        if suffix.startswith("csv"):
            with pa.output_stream(path) as file:  # it compresses by the suffix
                csv.write_csv(pa.Table.from_pandas(table.round(5)), file)
        else:
            getattr(table, f"to_{suffix}")(path)


def write(path):
    if path.name == "loans.toml":
        path.write_text(tables.THREAT)
    elif "-" in path.stem:
        write_data(path)
    else:
        (write_network if path.stem in NETWORKS else write_estimator)(path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        write(Path(name))
