"""Formats that advaudit recognises and does not read, each with the way to convert it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from advaudit.errors import InputError

START_BYTES = 2**14  # enough to get past the comments at the top of an ARFF file
Role = Literal["model", "data"]


class ForeignFormat(NamedTuple):
    role: Role
    name: str
    remedy: str  # {file} stands for the path as a Python string
    start: bytes | None = None  # a pattern for the first bytes
    member: str | None = None  # a pattern for a name in the archive or folder
    suffix: str | None = None


def _python(code: str) -> str:
    return f"Convert it in Python: {code}"


def _pandas(reader: str) -> str:
    return _python(f"import pandas; pandas.{reader}.to_csv('data.csv', index=False)")


_KERAS = _python("import keras; keras.saving.load_model({file}).export('model.onnx', format='onnx')")
_WEIGHTS = (
    "It holds weights without the network, so build the module first, and then run: "
    "import safetensors.torch, torch; model.load_state_dict(safetensors.torch.load_file({file})); "
    "torch.onnx.export(model.eval(), (example,), 'model.onnx')"
)
_ARFF = _python(
    "import pandas, scipy.io.arff; pandas.DataFrame(scipy.io.arff.loadarff({file})[0])"
    ".map(lambda v: v.decode() if isinstance(v, bytes) else v).to_csv('data.csv', index=False)"
)
_LIBSVM = _python(
    "import numpy, sklearn.datasets; x, y = sklearn.datasets.load_svmlight_file({file}); "
    "numpy.savez('data.npz', x=x.toarray(), y=y)"
)
_IDX = "Convert the images and the labels, and give the second with --labels. In Python: " + (
    "import gzip, numpy; b = open({file}, 'rb').read(); b = b if b[0] == 0 else gzip.decompress(b); "
    "numpy.save({file} + '.npy', "
    "numpy.frombuffer(b, 'u1', offset=4 + 4 * b[3]).reshape(numpy.frombuffer(b, '>u4', b[3], 4)))"
)
_HDF5 = "Convert it in Python, with its own keys for x and y: " + (
    "import h5py, numpy; f = h5py.File({file}); numpy.savez('data.npz', x=f['x'], y=f['y'])"
)
_MATLAB = "Convert it in Python, with its own keys for x and y: " + (
    "import numpy, scipy.io; f = scipy.io.loadmat({file}); numpy.savez('data.npz', x=f['x'], y=f['y'])"
)
_TENSORS = "If it holds the tensors x and y, convert it in Python: " + (
    "import numpy, torch; x, y = torch.load({file}, weights_only=True); numpy.savez('data.npz', x=x, y=y)"
)
_SQLITE = "Convert it in Python, with the name of its table: " + (
    "import pandas, sqlite3; "
    "pandas.read_sql('SELECT * FROM samples', sqlite3.connect({file})).to_csv('data.csv', index=False)"
)
_IMAGE = "Give a folder with one subfolder of images for each class, or its own folder with --self-label."
_TO_ONNX = "Export the model to ONNX from the library that trained it."
_UNPACK = "Unpack it, and give the file or folder that is inside."
CATBOOST_EXPORT = "model.save_model('model.onnx', format='onnx')"
_CATBOOST = "import catboost; model = catboost.CatBoostClassifier().load_model({file}%s); " + CATBOOST_EXPORT
_CATBOOST_JSON, _LIGHTGBM_JSON = rb'\s*\{\s*"(ctr_data|features_info)"', rb'\s*\{\s*"name":\s*"tree"'
TREES_IN_JSON = _CATBOOST_JSON + b"|" + _LIGHTGBM_JSON
_OLD_XGBOOST = (
    "Convert it with XGBoost 3.0 or earlier: "
    "import xgboost; xgboost.Booster(model_file={file}).save_model('model.json')"
)
_PAIR = rb" +\d+:[-+.\deE]+"

# The first entry that matches is used, and one of the expected role comes before the others.
FORMATS = [
    ForeignFormat("model", "a Keras model", _KERAS, member=r"model\.weights\.h5"),
    ForeignFormat("model", "a Keras or HDF5 file", _KERAS, rb"\x89HDF"),
    ForeignFormat("model", "a safetensors file", _WEIGHTS, rb'.{4}\0{4}\{\s*"'),
    ForeignFormat(
        "model",
        "a Hugging Face model",
        "Load it with transformers or timm, and give the module to advaudit.audit() or export it to ONNX.",
        member=r"model[-\w]*\.safetensors|pytorch_model\.bin",
    ),
    ForeignFormat(
        "model",
        "a TensorFlow SavedModel",
        "Convert it with: python -m tf2onnx.convert --saved-model {file} --output model.onnx",
        member=r"saved_model\.pb",
    ),
    ForeignFormat(
        "model",
        "a TensorFlow Lite model",
        "Convert it with: python -m tf2onnx.convert --tflite {file} --output model.onnx",
        rb".{4}TFL3",
    ),
    ForeignFormat(
        "model",
        "a network in the .nnet format",
        "Convert it with github.com/sisl/NNet: python -m NNet.converters.nnet2onnx {file} model.onnx",
        rb"(//[^\n]*\n)+\d+,\d+,\d+,\d+,?\s",
        suffix=".nnet",
    ),
    ForeignFormat("model", "a CatBoost model", _python(_CATBOOST % ""), rb"CBM1"),
    ForeignFormat("model", "a CatBoost model", _python(_CATBOOST % ", 'json'"), _CATBOOST_JSON),
    ForeignFormat("model", "LightGBM's dump_model", "Use booster.save_model('model.txt').", _LIGHTGBM_JSON),
    ForeignFormat(
        "model", "XGBoost's old binary format", _OLD_XGBOOST, rb"(binf)?.{136}.\0{7}(binary|multi|reg|rank):"
    ),
    ForeignFormat("model", "a GGUF model", _TO_ONNX, rb"GGUF[\x01-\x09]\0"),
    ForeignFormat("model", "a Core ML model", _TO_ONNX, suffix=".mlmodel"),
    ForeignFormat("model", "a PMML model", _TO_ONNX, rb"(<\?xml[^>]*>\s*)?<PMML"),
    ForeignFormat("model", "a libsvm or liblinear model", _TO_ONNX, rb"(svm|solver)_type \w+\s"),
    ForeignFormat(
        "data", "an ARFF table", _ARFF, rb"(\xef\xbb\xbf)?\s*(%[^\n]*\n\s*)*(?i:@relation)\s", suffix=".arff"
    ),
    ForeignFormat(
        "data", "a table in the libsvm format", _LIBSVM, rb"(#[^\n]*\n)*[-+.\d]+( qid:\d+)?(%b){2}" % _PAIR
    ),
    ForeignFormat("data", "an idx file, as of MNIST", _IDX, rb"\0\0\x08[\x01-\x04]"),
    ForeignFormat("data", "a single JPEG image", _IMAGE, rb"\xff\xd8\xff"),
    ForeignFormat("data", "a single PNG image", _IMAGE, rb"\x89PNG"),
    ForeignFormat("data", "a single image", _IMAGE, rb"GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}"),
    ForeignFormat(
        "data",
        "a spreadsheet",
        _pandas("read_excel({file})"),
        rb"\xd0\xcf\x11\xe0",
        r"xl/workbook\.\w+|content\.xml",
    ),
    ForeignFormat("data", "an HDF5 file", _HDF5, rb"\x89HDF|MATLAB 7\.3"),
    ForeignFormat("data", "a MATLAB file", _MATLAB, rb"MATLAB 5"),
    ForeignFormat("data", "a PyTorch file", _TENSORS, member=r"[^/]*/data\.pkl"),
    ForeignFormat(
        "data", "a table in JSON Lines", _pandas("read_json({file}, lines=True)"), rb'\{"[^\n]*\}\r?\n\{"'
    ),
    ForeignFormat("data", "JSON", _pandas("read_json({file})"), rb'\s*(\{\s*"|\[\s*[\[{])'),
    ForeignFormat("data", "a Stata table", _pandas("read_stata({file})"), rb"<stata_dta>", suffix=".dta"),
    ForeignFormat("data", "an SPSS table", _pandas("read_spss({file})"), rb"\$FL[23]@"),
    ForeignFormat("data", "a SAS table", _pandas("read_sas({file})"), suffix=".sas7bdat"),
    ForeignFormat("data", "an ORC table", _pandas("read_orc({file})"), suffix=".orc"),
    ForeignFormat("data", "an SQLite database", _SQLITE, rb"SQLite format 3\0"),
    ForeignFormat("data", "an R object", "Save a table from R with write.csv().", rb"(RDX[23]\n)?X\n\0\0\0"),
    ForeignFormat("data", "a tar archive", _UNPACK, rb".{257}ustar[\0 ]"),
    ForeignFormat("data", "a zip archive", _UNPACK, member=r"(?i).*\.(csv|tsv|jpe?g|png|parquet|onnx)"),
]


def foreign_error(path: Path, start: bytes, members: Sequence[str], expected: Role) -> InputError | None:
    """The error for a file or folder in one of these formats. `start` is its first bytes, decompressed."""
    found = [
        entry
        for entry in FORMATS
        if (entry.start and re.match(entry.start, start, re.DOTALL))
        or (entry.member and any(re.fullmatch(entry.member, name) for name in members))
        or entry.suffix == path.suffix.lower()
    ]
    found = [entry for entry in found if entry.remedy != _UNPACK or path.is_file()]
    if not found:
        return None
    entry = next((entry for entry in found if entry.role == expected), found[0])
    if entry.role != expected and entry.remedy != _UNPACK:
        wanted = "a model that advaudit reads" if expected == "model" else "data"
        return InputError(
            f"{path}: this is {entry.name}, not {wanted}. Give the model first and the data second."
        )
    remedy = entry.remedy.replace("{file}", repr(str(path)))
    return InputError(f"{path}: this is {entry.name}, which advaudit does not read. {remedy}")
