"""The base of every pydantic model here."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Unknown fields are ignored, so that a file from a later release still opens.
    # Validators are built on first use, which keeps start-up short.
    model_config = ConfigDict(extra="ignore", populate_by_name=True, defer_build=True)
