"""Zip and tar files behind one face. Members are only ever read, never written to disk under their names."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO

from oomdoctor.errors import InputError
from oomdoctor.readers import streams
from oomdoctor.readers.formats import Format

_ENCRYPTED = 0x1


class Archive:
    def __init__(
        self, sizes: dict[str, int], open_member: Callable[[str], IO[bytes]], budget: streams.UnpackingBudget
    ) -> None:
        self.names = sizes.keys()
        self.size = sizes.__getitem__
        self._open_member = open_member
        self._budget = budget

    def open(self, name: str) -> BinaryIO:
        with _damage_reported():
            return streams.unpacking(self._open_member(name), self._budget)


def open_archive(kind: Format, stream: BinaryIO, budget: streams.UnpackingBudget) -> Archive:
    if not stream.seekable():  # It is itself compressed, or a member of another archive.
        stream = io.BytesIO(stream.read())
    with _damage_reported():
        return _open_zip(stream, budget) if kind is Format.ZIP else _open_tar(stream, budget)


def _open_zip(stream: BinaryIO, budget: streams.UnpackingBudget) -> Archive:
    archive = zipfile.ZipFile(stream)
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise InputError("the zip file has a password: unpack it first")
    return Archive({member.filename: member.file_size for member in members}, archive.open, budget)


def _open_tar(stream: BinaryIO, budget: streams.UnpackingBudget) -> Archive:
    archive = tarfile.TarFile(fileobj=stream)
    members = {member.name: member for member in archive if member.isfile()}
    sizes = {name: member.size for name, member in members.items()}
    return Archive(sizes, lambda name: archive.extractfile(members[name]) or io.BytesIO(), budget)


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except NotImplementedError as error:
        raise InputError("the archive is packed by a method that Python lacks: unpack it first") from error
    except Exception as error:  # These libraries raise many kinds of error on damaged data.
        raise InputError("the archive is damaged or cut short") from error
