"""Reads the zip file that the handler writes."""

import json
from typing import Any, TypeVar
from zipfile import ZipFile

from pydantic import TypeAdapter, ValidationError

from oomdoctor import limits
from oomdoctor.errors import InputError
from oomdoctor.model import bundle
from oomdoctor.model.incident import Incident
from oomdoctor.model.manifest import Manifest, Watch
from oomdoctor.model.objects import ObjectGraph
from oomdoctor.model.training import TrainingState
from oomdoctor.readers.pickles import load_pickle
from oomdoctor.readers.printable import printable_json, printable_name, printable_text
from oomdoctor.readers.snapshot import snapshot_from_raw
from oomdoctor.units import MIB

_T = TypeVar("_T")


def read_bundle(archive: ZipFile, source: str) -> Incident:
    names = set(archive.namelist())

    def optional(name: str, kind: type[_T]) -> _T | None:
        return _validated(_json(archive, name), name, kind) if name in names else None

    incident = Incident(
        source=source,
        manifest=_manifest(archive),
        objects=optional(bundle.OBJECTS, ObjectGraph),
        training=optional(bundle.TRAINING, TrainingState),
        watch=optional(bundle.WATCH, Watch),
        sources=optional(bundle.SOURCES, dict[str, dict[int, str]]) or {},
    )
    if bundle.SUMMARY in names:
        incident.memory_summary = printable_text(_text(archive, bundle.SUMMARY))
    if bundle.SNAPSHOT in names:
        with archive.open(bundle.SNAPSHOT) as stream:
            incident.snapshot = snapshot_from_raw(load_pickle(stream))
    return incident


def _manifest(archive: ZipFile) -> Manifest:
    data = _json(archive, bundle.MANIFEST)
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > bundle.FORMAT_VERSION:
        raise InputError("this bundle was written by a newer oomdoctor: upgrade oomdoctor to read it")
    return _validated(data, bundle.MANIFEST, Manifest)


def _text(archive: ZipFile, name: str) -> str:
    limits.MEMBER_MIB.check(archive.getinfo(name).file_size / MIB, f"the bundle's {name} is too large")
    return archive.read(name).decode("utf-8-sig", "replace")


def _json(archive: ZipFile, name: str) -> Any:
    try:
        return printable_json(json.loads(_text(archive, name)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the bundle is damaged: {name} is not valid JSON") from error


def _validated(data: Any, name: str, kind: type[_T]) -> _T:
    try:
        return TypeAdapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise InputError(printable_name(f"the bundle is damaged: in {name}, {place}: {first['msg']}")) from error
