"""Where an incident's evidence came from."""

import re

from oomdoctor.model.diagnosis import Origin
from oomdoctor.model.frames import base_name
from oomdoctor.model.incident import Incident

_RANK_IN_NAME = re.compile(r"rank[-_]?([0-9]{1,6})(?![0-9])", re.IGNORECASE)  # A snapshot itself records no rank.
_COPIED_FROM_MANIFEST = ("time", "host", "pid", "rank", "world_size", "job", "project", "versions")


def origin_of(incident: Incident) -> Origin:
    origin = Origin(source=incident.source, digest=incident.digest, evidence="snapshot" if incident.snapshot else "log")
    if incident.snapshot and incident.snapshot.settings and incident.snapshot.settings.conf:
        origin.settings = {"PYTORCH_CUDA_ALLOC_CONF": incident.snapshot.settings.conf}
    if incident.snapshot and not incident.manifest and (named := _RANK_IN_NAME.search(base_name(incident.source))):
        origin.rank = int(named[1])
        origin.ranks = [origin.rank]
    if manifest := incident.manifest:
        origin.evidence = "bundle"
        for name in _COPIED_FROM_MANIFEST:
            setattr(origin, name, getattr(manifest, name))
        origin.ranks = [] if manifest.rank is None else [manifest.rank]
        origin.settings = {**origin.settings, **manifest.environment}
        if card := manifest.card(manifest.device):
            origin.device_name = card.name
    return origin
