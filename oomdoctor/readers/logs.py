"""Hands text to its reader, and tells a quiet log from a file that is no log at all."""

from typing import BinaryIO

from oomdoctor.errors import InputError
from oomdoctor.model.incident import Incident
from oomdoctor.model.text_evidence import TextEvidence
from oomdoctor.readers.formats import Format
from oomdoctor.readers.relevance import ForeignFile, promises_evidence
from oomdoctor.readers.streams import UnpackingError
from oomdoctor.readers.text import read_text


def read_log(kind: Format, stream: BinaryIO, source: str) -> list[Incident]:
    try:
        incidents = read_text(stream, source)
    except UnpackingError:
        raise
    except InputError as error:  # binary data, such as a picture
        raise ForeignFile(str(error)) from error
    if any(_speaks_of_memory(incident.text) for incident in incidents):
        return incidents
    if kind is Format.OTHER_JSON:
        raise ForeignFile("this JSON is neither a whole memory snapshot nor a record of a memory failure")
    if kind is Format.OTHER_HTML:
        raise ForeignFile("this page holds neither a memory snapshot nor a memory failure")
    if kind is Format.PRINTED_SNAPSHOT:
        raise ForeignFile("it holds a printed snapshot: save one with torch.cuda.memory._dump_snapshot() instead")
    if promises_evidence(source):  # "Nothing is wrong" would be a poor answer to a failed download.
        raise InputError("it is named like a snapshot or a bundle, but holds only text with no memory failure")
    return incidents


def _speaks_of_memory(text: TextEvidence | None) -> bool:
    return text is not None and bool(text.kind or text.table or text.retry_warning)
