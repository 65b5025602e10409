"""The errors that a user can mend. Any other exception is a bug in oomdoctor."""


class InputError(Exception):
    """The input cannot be used. The message is one line that names the cause."""
