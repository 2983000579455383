"""The errors that advaudit raises on purpose."""


class AuditError(Exception):
    """The audit cannot go on. The message is complete and meant for the user."""


class InputError(AuditError):
    """A file or an option is unusable. The message names the file, the cause and the remedy."""


class SoundnessError(AuditError):
    """Two results contradict each other, so neither can be trusted."""


class Overflow(InputError):
    """The model's own runtime gives scores that are not finite."""


class UnsupportedStructure(InputError):
    """The model is sound and safe to run, but advaudit cannot bound what it computes.

    A damaged or unsafe file is a plain InputError. `reason` completes "It cannot be bounded because …".
    The reader's entry point sets `subject`, the model's name, which then starts the message.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message
        self.subject = ""

    def __str__(self) -> str:
        return f"{self.subject} {self.message}".lstrip()
