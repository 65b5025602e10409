"""The references that lead from the program's variables to its GPU memory."""

from oomdoctor.model.record import Record


class ObjectGraph(Record):
    complete: bool = True
    """False if the walk ran into its limit of time or objects."""
