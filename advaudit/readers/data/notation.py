"""Numbers as people write them: decimal points or commas, digit groups, and true or false."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from advaudit.errors import InputError

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."}
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING, math.nan)
_WORDS |= {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
_OTHER = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)(e[+-]?\d+)?", re.ASCII) for mark in _OTHER}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}'’ \xa0\u202f])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in _OTHER.items()
}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is about one, or above a thousand


@dataclass(frozen=True)
class Notation:
    mark: str = "."  # the decimal mark
    grouped: bool = False  # the file shows that it writes thousands with the other mark

    def number(self, cell: str) -> float | None:
        """The cell's value: NaN if it is missing, and None if it is not a number in this notation."""
        text = _tidy(cell)
        if _PLAIN[self.mark].fullmatch(text):
            return float(text.replace(",", "."))
        if (groups := _GROUPED[self.mark].fullmatch(text)) and (self.grouped or not _EITHER.fullmatch(text)):
            return float(text.replace(groups[1], "").replace(",", "."))
        return _WORDS.get(text)

    def is_plain(self, cell: str) -> bool:
        """Whether any table library reads the cell as a number."""
        return _PLAIN[self.mark].fullmatch(cell.strip().lower()) is not None


POINT, COMMA = Notation(".", grouped=True), Notation(",", grouped=True)


def is_number(cell: str) -> bool:
    """Whether the cell holds a value in some notation."""
    return _tidy(cell) not in MISSING and (POINT.number(cell) is not None or COMMA.number(cell) is not None)


def find_notation(cells: Iterable[str], delimiter: str, name: str) -> Notation:
    """The notation that the numbers prove. A file that could be read in two ways is refused."""
    proof: dict[str, str] = {}
    doubt: dict[str, str] = {}
    grouped = False
    for text in (_tidy(cell) for cell in cells if "." in cell or "," in cell):
        if _EITHER.fullmatch(text):
            doubt.setdefault(text[-4], text)
        elif is_number(text):
            mark = "." if POINT.number(text) is not None else ","
            proof.setdefault(mark, text)
            grouped |= _OTHER[mark] in text
    if len(proof) == 2:
        raise InputError(
            f"{name}: mixes decimal points ({proof['.']}) and decimal commas ({proof[',']}). Use one of them."
        )
    if proof:
        (mark,) = proof
        # A comma that had to be quoted, among decimal points, can only separate thousands.
        return Notation(mark, grouped or (mark == "." and delimiter == ","))
    if unclear := doubt.get(",") or (delimiter == ";" and doubt.get(".")):
        raise InputError(
            f"{name}: {unclear} could have a decimal mark or a thousands separator, and no other number "
            "settles it. Save the file with commas between columns, decimal points and no digit groups."
        )
    return Notation("," if delimiter == ";" else ".")


def _tidy(cell: str) -> str:
    return cell.strip().lower().replace("−", "-")
