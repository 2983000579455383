"""Audit two ImageNet models from Hugging Face on a folder of photos, live and from ONNX.

    python tests/benchmarks/pretrained.py PHOTOS resnet18|vit live|onnx|export [EFFORT]

Install timm and transformers by hand: they are no dependencies. `export` writes the file that `onnx` reads,
beside PHOTOS. The labels are the model's own answers. Prints the audit's time, without loading the live
model, and the process's peak memory. Linux only.
"""

import resource
import sys
import time
from pathlib import Path

import torch

import advaudit

PREPROCESSING = {
    "resnet18": {
        "resize": 235,
        "crop": 224,
        "interpolation": "bicubic",
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    },
    "vit": {"resize": (224, 224), "mean": 0.5, "std": 0.5},
}


def pretrained(name):
    if name == "resnet18":
        import timm

        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()


def main(photos, name, source, effort="standard"):
    file = Path(photos).resolve().with_name(f"{name}.onnx")
    if source == "export":
        torch.onnx.export(pretrained(name), (torch.zeros(1, 3, 224, 224),), file, verbose=False)
        return
    model, start = file if source == "onnx" else pretrained(name), time.perf_counter()
    options = {"norm": "inf", "scale": 255, "clip": (0, 1), "self_label": True, "effort": effort}
    report = advaudit.audit(model, photos, 2 / 255, **options, **PREPROCESSING[name])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{report.samples} in {time.perf_counter() - start:.1f} s and {megabytes:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
