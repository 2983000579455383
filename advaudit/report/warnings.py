"""Warnings about an audit's set-up, as plain text. Each function returns None if all is well."""

from collections.abc import Sequence

from advaudit.gates.advice import LESS_ROUNDING, NO_SATURATION, better_arithmetic
from advaudit.results.counts import Obstacles
from advaudit.results.formatting import count, number, percent

NEAR_CHANCE = "Clean accuracy is"  # how that warning begins
FEWEST_ERRORS = 5  # fewer are no sign of a wrong set-up, however few the samples


def left_open(open_by: Obstacles) -> str | None:
    """Warn if the runtime's arithmetic is what keeps samples from a certificate."""
    causes = {
        "The model's last step saturates, and its outputs may tie. That": open_by.saturation,
        "The runtime's rounding": open_by.rounding,
    }
    found = [f"{cause} leaves {count(samples)} undecided." for cause, samples in causes.items() if samples]
    return " ".join([*found, better_arithmetic(open_by)]) if found else None


def rounded_class(samples: int) -> str | None:
    """Warn if rounding decides the class of unchanged samples."""
    if not samples:
        return None
    return (
        f"On {count(samples)}, rounding or saturation makes the model's own runtime predict another class "
        f"than exact arithmetic would. Verdicts follow the runtime. {NO_SATURATION} {LESS_ROUNDING}"
    )


def covers_range(eps: float, clip: tuple[float, float], scale: float) -> str:
    """Warn of a budget under which any valid input can become any other."""
    divisor = scale if scale != 1 else 255
    hint = f" Did you mean --eps {eps:g}/{divisor:g}?" if eps >= 1 and clip[1] - clip[0] < divisor else ""
    return (
        f"ε = {number(eps)} covers the whole --clip range, {number(clip[0])} to {number(clip[1])}, so the "
        f"adversary can turn any input into any other. ε is in the data's units after --scale.{hint}"
    )


def near_chance(sizes: Sequence[int], errors: Sequence[int], images: bool) -> str | None:
    """Warn if accuracy is less than a fifth of the way from a blind guess to a perfect score.

    Takes each class's samples and clean errors. Always answering with the commonest class is a guess too.
    """
    recalls = [1 - wrong / size for size, wrong in zip(sizes, errors, strict=True) if size]
    accuracy, balanced, chance = 1 - sum(errors) / sum(sizes), sum(recalls) / len(recalls), 1 / len(sizes)
    least = chance + (1 - chance) / 5
    if min(accuracy, balanced) >= least or sum(errors) < FEWEST_ERRORS:
        return None
    suspects = "--scale, --mean, --std, --layout" if images else "--scale, --preprocess, --features"
    averaged = f", but {percent(balanced)} averaged over the classes" if accuracy >= least else ""
    rare = "the model ignores its rarer classes, or " if averaged else ""
    return (
        f"{NEAR_CHANCE} {percent(accuracy)}{averaged}, where chance gives {percent(chance)}: {rare}the "
        f"preprocessing or the labels are {'wrong' if averaged else 'probably wrong'}. "
        f"Check {suspects} and --classes."
    )
