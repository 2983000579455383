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
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is about one, or above a thousand


@dataclass(frozen=True)
class Notation:
    mark: str = "."  # the decimal mark
    grouped: bool = False  # the file shows that it writes thousands with the other mark

    def number(self, cell: str) -> float | None:
        """Return the cell's value: NaN if it is missing, and None if it is not a number in this notation."""
        text = _tidy(cell)
        if _PLAIN[self.mark].fullmatch(text):
            return float(text.replace(",", "."))
        if (groups := _GROUPED[self.mark].fullmatch(text)) and (
            self.grouped or not _AMBIGUOUS.fullmatch(text)
        ):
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
    """Infer the notation from the numbers. A file that could be read in two ways is refused."""
    evidence: dict[str, str] = {}
    ambiguous: dict[str, str] = {}
    grouped = False
    for text in (_tidy(cell) for cell in cells if "." in cell or "," in cell):
        if _AMBIGUOUS.fullmatch(text):
            ambiguous.setdefault(text[-4], text)
        elif is_number(text):
            mark = "." if POINT.number(text) is not None else ","
            evidence.setdefault(mark, text)
            grouped |= _OTHER[mark] in text
    if len(evidence) == 2:
        raise InputError(
            f"{name}: mixes decimal points ({evidence['.']}) and decimal commas ({evidence[',']}). "
            "Use one of them."
        )
    if evidence:
        (mark,) = evidence
        # A comma that had to be quoted, among decimal points, can only separate thousands.
        return Notation(mark, grouped or (mark == "." and delimiter == ","))
    if unclear := ambiguous.get(",") or (delimiter == ";" and ambiguous.get(".")):
        raise InputError(
            f"{name}: {unclear} could have a decimal mark or a thousands separator, and no other number "
            "settles it. Save the file with commas between columns, decimal points and no digit groups."
        )
    return Notation("," if delimiter == ";" else ".")


def _tidy(cell: str) -> str:
    return cell.strip().lower().replace("−", "-")
