"""What an error text or a `memory_summary()` table says."""

from oomdoctor.model.record import Record


class TextEvidence(Record):
    message: str | None = None
    device: int | None = None
    requested: int | None = None
    capacity: int | None = None
    free: int | None = None
    allocated: int | None = None
    reserved: int | None = None
    limit: int | None = None
