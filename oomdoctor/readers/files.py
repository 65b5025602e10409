"""From a file to its incidents."""

import gzip
import hashlib
import io
import os
import zipfile
from pathlib import Path

from oomdoctor.model.incident import Incident
from oomdoctor.readers.pickles import load_pickle


def read_file(path: str | os.PathLike[str]) -> Incident:
    from oomdoctor.readers.bundle import read_bundle
    from oomdoctor.readers.snapshot import snapshot_from_raw

    data = Path(path).read_bytes()
    if data.startswith(b"PK"):
        incident = read_bundle(zipfile.ZipFile(io.BytesIO(data)), str(path))
    else:
        raw = load_pickle(io.BytesIO(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data))
        incident = Incident(source=str(path), snapshot=snapshot_from_raw(raw))
    incident.digest = hashlib.sha256(data).hexdigest()
    return incident
