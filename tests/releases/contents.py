"""What can be read from a bundle and a database. The release records it, and later ones must read as much."""

import json

import oomdoctor
from oomdoctor.store import groups, incidents, search, tokens, uploads

ALL = 1000


def of_bundle(path):
    """Facts from each member. Conclusions are left out, since a later release may correct them."""
    diagnosis = json.loads(oomdoctor.analyze(path).to_json())
    del diagnosis["origin"]["source"]
    facts = {name: diagnosis[name] for name in ("outcome", "device", "figures", "origin", "message", "memory_summary")}
    leading = diagnosis["findings"][0]
    return facts | {
        "failed_at": {name: diagnosis["failed_at"][name] for name in ("file", "line", "function", "source")},
        "holder": leading["holder"],
        "warnings": diagnosis["warnings"],
    }


def of_database(database, token_secret):
    summaries = search.find(database, search.Search(), limit=ALL)
    token = tokens.by_secret(database, token_secret)
    return {
        "incidents": {
            each.id: {"cause": each.cause, "group": each.group_id, "occurred_at": each.occurred_at.isoformat()}
            for each in summaries
        },
        "groups": {
            group.id: {"state": group.state, "incidents": group.incidents, "place": group.place}
            for group in groups.find(database, resolved=None, cause=None, offset=0, limit=ALL)
        },
        "uploads": {
            upload.id: {"name": upload.name, "status": status, "original": upload.original, "error": upload.error}
            for status in ("pending", "done", "failed")
            for upload in uploads.newest(database, status, ALL)
        },
        "token": token and {"name": token.name, "role": token.role},
        "with_exhibits": {each.id: True for each in summaries if incidents.load(database, each.id).exhibits},
    }


def differences(recorded, today, path=""):
    """The paths at which something recorded is now missing or different. Objects may have gained keys."""
    if isinstance(recorded, dict) and isinstance(today, dict):
        return [
            difference
            for key, value in recorded.items()
            for difference in (differences(value, today[key], f"{path}.{key}") if key in today else [f"{path}.{key}"])
        ]
    if isinstance(recorded, list) and isinstance(today, list) and len(recorded) == len(today):
        return differences(dict(enumerate(recorded)), dict(enumerate(today)), path)
    return [] if recorded == today else [path]
