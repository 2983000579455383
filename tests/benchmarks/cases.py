"""The wide benchmark's cases: pairs of a group and a command line.

`api MODEL DATA OPTIONS` calls advaudit.audit() on the live model in a warm process instead.
"""

THREATS = {"2": "--eps 0.1", "inf": "--norm inf --eps 0.015 --clip 0 1", "1": "--norm 1 --eps 0.3 --clip 0 1"}
MODELS = {
    "table": ["linear.pkl", "rbf.pkl"],
    "classes": ["votes.pkl", "relu.onnx", "tanh.onnx", "gelu.onnx"],
    "images": ["cnn.onnx", "pooled.onnx", "residual.onnx"],
}
TREES = (
    "tree.pkl forest.pkl forest.onnx extra.joblib boosted.skops histogram.pkl "
    "xgboost.json xgboost.ubj xgboost.pkl lightgbm.txt lightgbm.pkl"
)
PIPELINES = (
    "onehot.pkl onehot.onnx quantiles.pkl bins.pkl power.pkl scaledrbf.pkl calibrated.pkl tuned.joblib "
    "loanforest.pkl loanforest.onnx loanboost.pkl"
)
LOANS = "--norm inf --eps 0.1 --threat loans.toml"


def basics():
    yield "start", "python -c 'import torch, onnx'"
    yield "start", "advaudit --help"
    yield "start", "advaudit bound --no-such-option"
    yield "start", "advaudit bound relu.onnx classes-100.npz --eps 0.1"
    for task, models in MODELS.items():
        for model in models:
            for threat in THREATS.values():
                yield "models", f"advaudit bound {model} {task}-1000.npz {threat}"
            yield "api", f"api {model} {task}-100.npz eps=0.1"
            yield "api", f"api {model} {task}-10000.npz eps=0.1"
    for model in ("mlp.pkl", "mlp.joblib", "mlp.skops", "relu.pt"):
        yield "model files", f"advaudit bound {model} classes-100.npz --eps 0.1"
    for rows in (100, 1_000_000):
        for suffix in ("npz", "npy", "parquet", "feather", "csv"):
            labels = f" --labels table-{rows}.labels.npy" * (suffix == "npy")
            yield "data files", f"advaudit bound linear.pkl table-{rows}.{suffix} --eps 0.1{labels}"
    for threat in list(THREATS.values())[1:]:
        yield "rows", f"advaudit bound linear.pkl table-1000000.npz {threat}"
    for rows in (10_000, 100_000, 1_000_000):
        yield "rows", f"advaudit bound relu.onnx classes-{rows}.npz --eps 0.1 --effort fast"
    for option in (
        "markdown out.md",
        "junit out.xml",
        "html out.html",
        "samples out.csv",
        "adversarial out.npz",
    ):
        yield "exports", f"advaudit bound relu.onnx classes-100.npz --eps 0.1 --{option}"
        yield "exports", f"advaudit bound linear.pkl table-1000000.npz --eps 0.1 --{option}"
    for cores in ("0", "0,1"):
        yield "cores", f"taskset -c {cores} advaudit bound residual.onnx images-10000.npz --eps 0.1"
    yield "commands", "advaudit inspect residual.onnx"
    for rows in (100, 10_000):
        yield "commands", f"advaudit bound relu.onnx classes-{rows}.npz --eps 0.2"
        yield "commands", f"advaudit curve relu.onnx classes-{rows}.npz"
        yield "commands", f"advaudit train classes-{rows}.npz --eps 0.1 -o out.onnx"
    yield "commands", "advaudit curve relu.onnx classes-100.npz --plot out.png"
    yield "commands", "advaudit bound relu.onnx classes-1000.npz --eps 0.1 --json saved.json"
    yield "commands", "advaudit compare saved.json saved.json"
    yield "imagenet", "advaudit inspect resnet18.onnx"
    yield "imagenet", "advaudit bound resnet18.onnx photos-10.npz --scale 255 --eps 0.1"


def trees():
    for model in TREES.split():
        yield "tree files", f"advaudit bound {model} narrow-1000.npz --norm inf --eps 0.03"
    for model, task in (("forest.pkl", "narrow"), ("xgboost.json", "narrow"), ("xgboost10.json", "classes")):
        for threat in THREATS.values():
            yield "trees", f"advaudit bound {model} {task}-1000.npz {threat}"
        yield "trees", f"advaudit curve {model} {task}-100.npz --norm inf"
        yield "trees", f"advaudit inspect {model}"
    yield "trees", "advaudit bound lightgbm.txt narrow-100000.npz --norm inf --eps 0.03"
    for model in ("forest.pkl", "xgboost.pkl", "lightgbm.pkl"):
        yield "api", f"api {model} narrow-10000.npz \"eps=0.03, norm='inf'\""


def pipelines():
    for model in PIPELINES.split():
        yield "pipelines", f"advaudit bound {model} loans-1000.csv --eps 0.1 --feature-scale std"
        yield "threat file", f"advaudit bound {model} loans-1000.csv {LOANS}"
    for suffix in ("parquet", "feather", "csv.gz"):
        yield "loans", f"advaudit bound onehot.pkl loans-1000000.{suffix} --eps 0.1 --feature-scale std"
    yield "loans", "advaudit bound onehot.onnx loans-1000000.parquet --eps 0.1 --feature-scale std"
    for rows in (1000, 1_000_000):
        yield "loans", f"advaudit threat loans-{rows}.parquet -o out.toml"
    for option in (LOANS, "--eps 0.1 --threat loans.toml", "--eps 1 --source default --threshold 0.9"):
        for model in ("onehot.pkl", "loanboost.pkl"):
            yield "loans", f"advaudit bound {model} loans-100000.parquet {option}"
    yield "loans", "advaudit curve onehot.pkl loans-100000.parquet --feature-scale std"
    for model in ("onehot.pkl", "loanboost.pkl"):
        yield "api", f"api {model} loans-10000.parquet \"eps=0.1, norm='inf', threat='loans.toml'\""


def opaque():
    for model in ("layernorm", "attention", "lstm", "int8"):
        yield "opaque", f"advaudit bound {model}.onnx classes-1000.npz --eps 0.1"
    for model in ("layernorm", "attention"):
        yield "api", f"api {model}.pt classes-1000.npz eps=0.1"
    for model in ("neighbours", "cubic"):
        yield "gradient-free", f"advaudit bound {model}.pkl narrow-100.npz --eps 0.1 --trust-pickle"
    yield "api", "api neighbours.pkl narrow-100.npz eps=0.1"
    for model, task in (("relu", "classes"), ("residual", "images")):
        yield "attack", f"advaudit bound {model}.onnx {task}-1000.npz --eps 0.1 --effort attack"
    for rows in (500, 50_000):
        options = "--resize 16x16 --scale 255 --eps 0.1 --effort fast"
        yield "folders", f"advaudit bound cnn.onnx images-{rows}.folder {options}"


def many_classes():
    for kind in ("votes", "rbf10"):
        for model, task in ((kind, "classes"), (f"{kind.removesuffix('10')}100", "hundred")):
            for option in ("--eps 0.1", "--eps 0.3", "--eps 0.1 --target 3"):
                yield "classes", f"advaudit bound {model}.pkl {task}-200.npz {option}"
    for option in ("--clip 0 1", "--target 3"):
        yield "classes", f"advaudit bound softmax1000.pkl thousand-10000.npz --eps 0.1 {option}"
    for model in ("relu.onnx", "xgboost10.json", "layernorm.onnx"):
        for option in ("--target 3,8", "--source 3,8"):
            yield "goals", f"advaudit bound {model} classes-1000.npz --eps 0.1 {option}"


def uniform():
    """The training rows do not matter to the time, so these are not the ones that were fitted."""
    for model, task in (("linear.pkl", "table"), ("rbf.pkl", "table"), ("relu.onnx", "classes")):
        yield "uniform", f"advaudit bound {model} {task}-10000.npz --eps 0.1 --training-data"
    for rows in (1000, 10_000):
        yield "uniform", f"advaudit train table-{rows}.npz --eps 0.1 --kind svm --choose bound -o out.onnx"


def cases():
    for group in (basics, trees, pipelines, opaque, many_classes, uniform):
        yield from group()
