"""Diagnoses to store, each stated by what sets it apart."""

import hashlib

from oomdoctor.model.diagnosis import Diagnosis, Figures, Finding, Origin
from oomdoctor.model.heap_listing import BlockRow, HeapListing, SegmentRow, SiteRow
from oomdoctor.model.site import Site

HEAP = HeapListing(
    sites=[SiteRow("train.py", 14, "step", 3072, 2), SiteRow(None, None, None, 512, 1)],
    segments=[SegmentRow(0x7F0000000000, 2**21, 3584, 0, 0, True, False)],
    blocks=[
        BlockRow(0, 0, 0x7F0000000000, 2048, 2000, "activations"),
        BlockRow(0, 0, 0x7F0000000800, 1024, 1024, "weights"),
        BlockRow(0, 1, 0x7F0000000C00, 512, 4, "unattributed"),
    ],
)


def site(file="/srv/app/train.py", line=14, function="step", **more):
    return Site(file=file, line=line, function=function, **more)


def diagnosis(name="a", cause="growth", at=None, headline="Memory grows.", outcome="fatal", holder="kept", **origin):
    """`name` stands for the file's content."""
    finding = Finding(cause=cause, confidence="high", summary=headline, bytes=3072, site=at or site(), holder=holder)
    return Diagnosis(
        cause=cause,
        confidence="high",
        headline=headline,
        outcome=outcome,
        device=0,
        figures=Figures(requested=2**20, capacity=2**33),
        findings=[finding],
        heap=HEAP,
        origin=Origin(
            **{"source": f"{name}.oom.zip", "digest": hashlib.sha256(name.encode()).hexdigest(), **origin},
            evidence="bundle",
        ),
    )
