"""The one exception that users are meant to see."""


class InputError(ValueError):
    """A file, model or setting cannot be used. The message says which, and why."""
