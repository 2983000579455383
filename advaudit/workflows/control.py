"""The effort, device and deadline of a run, from its options."""

import torch

from advaudit.core.verdicts import Control
from advaudit.errors import InputError
from advaudit.options import Options


def control_for(options: Options, started: float) -> Control:
    """`started` is the moment on time.monotonic() from which `options.timeout` counts."""
    _check_device(options.device)
    deadline = None if options.timeout is None else started + options.timeout
    return Control(options.effort, options.data.seed, options.device, options.cluster, deadline)


def _check_device(device: str) -> None:
    try:
        torch.ones(1, dtype=torch.float64, device=device).cpu()
    except Exception as error:  # each backend has its own kind
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"--device {device}: torch cannot compute in float64 there ({cause}). Use --device cpu."
        ) from error
