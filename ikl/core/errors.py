"""The exceptions that bad input raises."""


class IKLError(ValueError):
    """Bad input. The message names the cause and, where there is one, the mend.

    >>> import ikl
    >>> ikl.Graph([("a", "b"), ("b", "a")])
    Traceback (most recent call last):
    ikl.core.errors.UnscorableGraph: The graph has a cycle: ...
    """


class UnscorableGraph(IKLError):
    """A graph that was read right but stands for no DAG. In a comparison it gets a row that says why."""
