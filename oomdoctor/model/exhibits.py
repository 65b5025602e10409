"""The bounded data behind a report's pictures."""

from oomdoctor.model.record import Record


class Exhibits(Record):
    pass
