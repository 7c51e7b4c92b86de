"""The exceptions that an agent raises and catches."""


class Error(Exception):
    """Raise it to fail the run with just this message, and no traceback."""


class CallError(Error):
    """A tool, the model or another agent failed, or the host refused the call."""
