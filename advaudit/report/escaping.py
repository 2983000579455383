"""Users' text in Markdown and XML, where it must stay text."""

import re

from advaudit.results.formatting import plain

LONGEST_NAME, LONGEST_SENTENCE = 120, 1000
COMMAND = re.compile(r"`(advaudit [a-z]+)`")  # how the shared sentences quote a command
_PUNCTUATION = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?=[\s-]|$)(?!-\w)")
# GitHub makes links, mentions and emoji of these even when they are escaped, but never inside code.
_LINKED = re.compile(r"@|://|www\.|#\d|:[\w+-]+:", re.IGNORECASE)


def shortened(text: object, longest: int) -> str:
    """Put the text on one line, without its middle if it is too long."""
    line, end = plain(text), (longest - 1) // 2
    return line if len(line) <= longest else f"{line[:end]}…{line[-end:]}"


def markdown_name(name: object) -> str:
    """Set a name as a code span that is safe in a table's cell."""
    return _code(shortened(name, LONGEST_NAME)).replace("|", r"\|")


def markdown_text(sentence: str) -> str:
    """Escape a sentence that may quote users' text."""
    pieces = COMMAND.split(shortened(sentence, LONGEST_SENTENCE))
    escaped = (_code(piece) if odd % 2 else _words(piece) for odd, piece in enumerate(pieces))
    # Two code spans that touch would read as one run of backticks.
    line = ""
    for piece in escaped:
        line += f" {piece}" if line.endswith("`") and piece.startswith("`") else piece
    return _LIST_MARK.sub(r"\1\\\2", line.strip())


def xml_text(text: object) -> str:
    """Spell out the characters that XML forbids even as references. The serialiser escapes the rest."""
    return plain(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def _words(text: str) -> str:
    words = text.split(" ")
    return " ".join(_code(w) if _LINKED.search(w) else _PUNCTUATION.sub(r"\\\g<0>", w) for w in words)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or text != text.strip() or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
