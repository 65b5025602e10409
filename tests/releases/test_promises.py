"""Whatever a release wrote or offered still works. See docs/formats.md."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest

from oomdoctor import __version__
from oomdoctor.report.html import render_html
from oomdoctor.store import incidents
from oomdoctor.store.database import open_database
from tests.releases import contents, files, surface

FOLDERS = sorted(path.parent for path in files.RELEASES.glob(f"*/{files.SURFACE}"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def recorded(release):
    return json.loads((release / files.CONTENTS).read_bytes())


@pytest.fixture
def database(release, tmp_path):
    """A copy, since opening may migrate it."""
    with open_database(str(shutil.copy(release / files.DATABASE, tmp_path))) as opened:
        yield opened


def query(path, sql):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(sql).fetchall()


def test_this_release_has_a_folder():
    assert __version__ in [folder.name for folder in FOLDERS], "run: python -m scripts.freeze_release"


def test_the_surface_has_only_grown(release):
    assert surface.broken_promises(json.loads((release / files.SURFACE).read_bytes()), surface.current()) == []


def test_the_bundle_opens_whole(release, recorded):
    assert contents.differences(recorded["bundle"], contents.of_bundle(release / files.BUNDLE)) == []


def test_the_database_opens_whole(database, recorded):
    assert contents.differences(recorded["database"], contents.of_database(database, recorded["token_secret"])) == []


def test_each_stored_diagnosis_loads_whole_and_has_its_page(release, database):
    stored = query(release / files.DATABASE, "SELECT incident_id, document, exhibits FROM diagnoses")
    assert stored
    for incident_id, document, exhibits in stored:
        diagnosis = incidents.load(database, incident_id)
        assert contents.differences(json.loads(document), json.loads(diagnosis.to_json())) == []
        if exhibits:
            loaded = json.loads(diagnosis.exhibits.model_dump_json(by_alias=True))
            assert contents.differences(json.loads(zlib.decompress(exhibits)), loaded) == []
        assert diagnosis.origin.source in render_html(diagnosis)


def test_sql_written_for_the_release_gives_the_same_rows(release, database, tmp_path):
    original = release / files.DATABASE
    tables = query(original, "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'oomdoctor_version'")
    assert tables
    for (table,) in tables:
        columns = ", ".join(f'"{column[1]}"' for column in query(original, f"PRAGMA table_info({table})"))
        sql = f"SELECT {columns} FROM {table} ORDER BY {columns}"
        assert query(tmp_path / files.DATABASE, sql) == query(original, sql), table


def test_a_break_is_noticed():
    then = {"commands": {"a": surface.entry(["--old"]), "b": surface.entry()}}
    now = {"commands": {"a": surface.entry(["--new"], requires=["--new"]), "c": surface.entry()}}
    assert surface.broken_promises(then, now) == ["a has lost --old", "a now requires --new", "b is gone"]
    assert contents.differences({"a": [{"b": 1}], "c": None}, {"a": [{"b": 2, "new": 3}]}) == [".a.0.b", ".c"]
