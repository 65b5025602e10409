"""The errors that a user can mend. Any other exception is a bug in oomdoctor."""

import os


class InputError(Exception):
    """The input cannot be used. The message is one line that names the cause."""


def shows_own_faults() -> bool:
    """Whether a bug in oomdoctor gets its traceback printed, beside the one line."""
    return os.environ.get("OOMDOCTOR_DEBUG", "") not in ("", "0")
