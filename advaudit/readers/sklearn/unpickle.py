"""Follow a pickle's instructions without importing or calling anything, joblib's arrays included."""

import io
import math
import pickletools
import re
from collections.abc import Callable
from typing import Any

from advaudit.readers.sklearn import arrays
from advaudit.readers.sklearn.inert import EstimatorError, Name, Record, is_library_name

MAX_INSTRUCTIONS = 2_000_000  # an array takes about twenty, whatever its size

# Calls that build the data inside ordinary estimators. None is made here. Any other call might change the
# model while it loads, so the tree would not show what the file really is.
_DATA_CALLS = frozenset(
    f"{module}.{name}"
    for module, names in {
        "_codecs": "encode",
        "builtins": "bytearray bytes complex frozenset getattr object range set slice xrange",
        "collections": "OrderedDict defaultdict deque",
        "datetime": "date datetime timedelta timezone",
        "functools": "partial",
        "numpy": "dtype",
        "numpy.core._internal": "_convert_to_stringdtype_kwargs",
        "numpy.core": "_ufunc_reconstruct",
        "numpy.core.multiarray": "_reconstruct scalar",
        "numpy.core.numeric": "_frombuffer",
        "numpy.ma.core": "_mareconstruct",
        "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
        "numpy.random.bit_generator": "__pyx_unpickle_SeedSequence",
        "pandas": "StringDtype",
        "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
        "pandas.core.arrays.string_": "StringDtype",
        "pandas.core.indexes.base": "_new_Index",
        "pathlib": "PosixPath WindowsPath",
        "pyarrow.lib": "_restore_array py_buffer type_for_alias",
        "sklearn._loss._loss": " ".join(
            f"Cy{loss} __pyx_unpickle_Cy{loss}"
            for loss in [
                "AbsoluteError",
                "ExponentialLoss",
                "HalfBinomialLoss",
                "HalfGammaLoss",
                "HalfMultinomialLoss",
                "HalfPoissonLoss",
                "HalfSquaredError",
                "HuberLoss",
                "PinballLoss",
            ]
        ),
        "sklearn.linear_model._sgd_fast": "EpsilonInsensitive Hinge Huber Log ModifiedHuber "
        "SquaredEpsilonInsensitive SquaredHinge SquaredLoss",
        "sklearn.tree._tree": "Tree",
    }.items()
    for name in names.split()
)
_ALIASES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "pathlib._local": "pathlib",
    "_loss": "sklearn._loss._loss",  # as scikit-learn 1.6 names it
}
_CONTAINERS = ("collections.", "sklearn.utils._bunch.Bunch")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def read_tree(contents: bytes) -> tuple[object, list[str]]:
    """The tree, and the names of any code that really loading the file would run besides building data."""
    file = _PickleStream(contents)
    return _Unpickler(file).run(), list(file.code)


class _PickleStream(io.BytesIO):
    """The stream, and what a pickle shares with those that joblib nests in it."""

    def __init__(self, contents: bytes) -> None:
        super().__init__(contents)
        self.size = len(contents)
        self.instructions = 0
        self.code: dict[str, None] = {}


class _Unpickler:
    """pickle's stack machine. Sets become lists and dicts keep only string keys, so that no structure
    of the file's choosing is hashed: a deep tuple would overflow the C stack."""

    def __init__(self, file: _PickleStream) -> None:
        self.file = file
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []  # the stacks below each mark
        self.memo: dict[int, object] = {}

    def run(self) -> object:
        for opcode, argument, _ in pickletools.genops(self.file):
            self.file.instructions += 1
            if self.file.instructions > MAX_INSTRUCTIONS:
                raise EstimatorError(
                    f"the pickle has more than {MAX_INSTRUCTIONS:,} instructions, far more than a model "
                    "that can be audited. Save the fitted estimator alone."
                )
            if argument is not None and not opcode.stack_before and opcode.stack_after:
                self._push(opcode.name, argument)
            elif not (self._move(opcode.name, argument) or self._collect(opcode.name)):
                self._construct(opcode.name)
        return self.stack.pop()

    def _push(self, opcode: str, argument: Any) -> None:
        """The instructions that carry their value."""
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                self.stack.append(self.memo[argument])
            case "GLOBAL":
                self.stack.append(_name(*argument.split(" ", 1)))
            case "PERSID" | "EXT1" | "EXT2" | "EXT4":
                raise ValueError("it refers to objects outside the file")
            case _:
                self.stack.append(argument)

    def _move(self, opcode: str, argument: Any) -> bool:
        """The instructions that only manage the stack and the memo."""
        match opcode:
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT" if 0 <= argument < 2**32:
                self.memo[argument] = self.stack[-1]
            case "MARK":
                self.outer.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "DUP":
                self.stack.append(self.stack[-1])
            case "INST":
                args = tuple(self._marked())
                self.stack.append(self._record(_name(*argument.split(" ", 1)), args, called=True))
            case _:
                return opcode in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER")
        return True

    def _collect(self, opcode: str) -> bool:
        """The instructions that make and fill containers."""
        made: object
        match opcode:
            case _ if opcode in _CONSTANTS:
                made = _CONSTANTS[opcode]
            case "EMPTY_LIST" | "EMPTY_SET":
                made = []
            case "EMPTY_DICT":
                made = {}
            case "LIST" | "FROZENSET":
                made = self._marked()
            case "TUPLE":
                made = tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                made = tuple(self._top(int(opcode[-1])))
            case "DICT":
                made = _entries(self._marked())
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._top(1) if opcode == "APPEND" else self._marked()
                made = self._fill(list.extend, values)
            case "SETITEM" | "SETITEMS":
                entries = _entries(self._top(2) if opcode == "SETITEM" else self._marked())
                made = self._fill(dict.update, entries)
            case _:
                return False
        self.stack.append(made)
        return True

    def _fill(self, add: Callable[[Any, Any], None], elements: object) -> object:
        """No prediction depends on the elements of a record. Writing into an array counts as code."""
        target = self.stack.pop()
        if not isinstance(target, Record):
            add(target, elements)
        elif not target.name.startswith(_CONTAINERS):
            self.file.code[target.name] = None
        return target

    def _construct(self, opcode: str) -> None:
        """The instructions that would import or call."""
        made: object
        match opcode:
            case "STACK_GLOBAL":
                made = _name(*self._top(2))
            case "REDUCE" | "NEWOBJ":
                target, args = self._top(2)
                made = self._record(target, args, called=opcode == "REDUCE")
            case "NEWOBJ_EX":
                target, args, keywords = self._top(3)
                made = self._record(target, args, called=bool(keywords))
            case "OBJ":
                target, *args = self._marked()
                made = self._record(target, tuple(args), called=True)
            case "BUILD":
                made = self._build(*self._top(2))
            case _:
                raise ValueError(f"it uses {opcode} as no saved model does")
        self.stack.append(made)

    def _record(self, target: object, args: object, called: bool) -> Record:
        if not isinstance(args, tuple) or not isinstance(target, Name | Record):
            raise ValueError("it calls something that is not a function")
        if isinstance(target, Record):
            self.file.code[target.name] = None
            return Record(target.name)
        match target.text, args:
            case "copyreg._reconstructor", (Name() as cls, Name("builtins.object" | "builtins.dict"), _):
                target, args, called = cls, (), False  # how protocols 0 and 1 make a blank instance
        if target.text not in _DATA_CALLS and (called or args or not is_library_name(target.text)):
            self.file.code[target.text] = None
        return Record(target.text, args)

    def _build(self, record: object, state: Any) -> object:
        if not isinstance(record, Record) or record.state is not None or record.name == "builtins.getattr":
            raise ValueError("it alters an object that is already complete")
        if isinstance(state, dict):  # loading copies it, so later writes to it do not reach the object
            self.file.instructions += len(state)
            state = dict(state)
        record.state = state
        return self._joblib_array(state) if record.name == "joblib.numpy_pickle.NumpyArrayWrapper" else record

    def _joblib_array(self, wrapper: dict[str, Any]) -> object:
        """joblib writes an array's bytes right after its description, or for objects a second pickle."""
        dtype, shape = arrays.as_dtype(wrapper["dtype"]), arrays.as_shape(wrapper["shape"])
        if dtype.hasobject:
            return _Unpickler(self.file).run()
        if wrapper.get("numpy_array_alignment_bytes") is not None:
            self.file.read(self.file.read(1)[0])
        size = math.prod(shape) * dtype.itemsize
        if size > self.file.size - self.file.tell():
            raise ValueError(f"an array of shape {shape} is larger than the rest of the file")
        return Record(arrays.FROM_BUFFER, (self.file.read(size), wrapper["dtype"], shape, wrapper["order"]))

    def _marked(self) -> list[Any]:
        values, self.stack = self.stack, self.outer.pop()
        return values

    def _top(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]


def _name(module: object, name: object) -> Name:
    """The same name whichever protocol and versions wrote it."""
    for part in (module, name):
        if not (isinstance(part, str) and re.fullmatch(r"[\w.<>-]{1,200}", part)):
            raise ValueError("it has a malformed class name")
    return Name(re.sub(r"^numpy\._core\b", "numpy.core", f"{_ALIASES.get(str(module), module)}.{name}"))


def _entries(values: list[Any]) -> dict[str, object]:
    return {key: value for key, value in zip(values[::2], values[1::2], strict=True) if isinstance(key, str)}
