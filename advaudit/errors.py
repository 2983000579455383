"""The errors that advaudit raises on purpose."""


class AuditError(Exception):
    """The audit cannot go on. The message is complete and meant for the user."""


class InputError(AuditError):
    """A file or an option is unusable. The message names the file, the cause and the remedy."""


class SoundnessError(AuditError):
    """Two results contradict each other, so neither can be trusted."""


class Overflow(InputError):
    """The model's own runtime gives scores that are not finite."""
