"""The error whose message is meant for the user."""


class InputError(Exception):
    """Bad input or usage. The message names the cause and is shown with no traceback."""


class LimitError(InputError):
    """The input is past one of the stated limits."""
