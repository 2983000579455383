"""Really load a file, running whatever code it names. Only --trust-pickle leads here."""

import importlib
import pickle
from pathlib import Path

from advaudit.errors import InputError
from advaudit.readers.sklearn.compression import pickled_bytes


def load_trusted(path: Path, file_format: str) -> object:
    try:
        if file_format == "skops":
            skops = importlib.import_module("skops.io")
            return skops.load(path, trusted=skops.get_untrusted_types(file=path))
        if file_format == "joblib":
            return importlib.import_module("joblib").load(path)
        return pickle.loads(pickled_bytes(path))
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path}: loading it needs code that is not here ({error}). Install that package or put its "
            "folder on PYTHONPATH, or pass the loaded model to advaudit.audit()."
        ) from error
    except (Exception, SystemExit) as error:  # the file's own exit status must not become ours
        raise InputError(
            f"{path}: its own code failed while loading ({type(error).__name__}: {error}). "
            "Load it with the library versions that saved it."
        ) from error
