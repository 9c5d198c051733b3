"""The one exception that bad input raises."""


class IKLError(ValueError):
    """Bad input. The message names the cause and, where there is one, the mend.

    >>> import ikl
    >>> ikl.Graph([("a", "b"), ("b", "a")])
    Traceback (most recent call last):
    ikl.core.errors.IKLError: The graph has a cycle: ...
    """
