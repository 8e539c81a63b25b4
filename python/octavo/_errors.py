class Error(Exception):
    """The base of Octavo's errors."""

    __module__ = "octavo"


class InputError(Error, ValueError):
    """A file, sample or argument is wrong. The message says which, and what to do."""

    __module__ = "octavo"


class UnsupportedError(Error, NotImplementedError):
    """The input is valid, but needs something that Octavo does not have."""

    __module__ = "octavo"
