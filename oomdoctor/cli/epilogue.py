"""What the handler's reporter process runs: the diagnosis at the end of a job, and its uploads."""

import json
import sys

from oomdoctor.cli.main import main as oomdoctor
from oomdoctor.client import upload_or_spool
from oomdoctor.handler.guard import contained, say
from oomdoctor.handler.limits import UPLOAD_SECONDS
from oomdoctor.model.bundle import SUFFIX


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    order = json.loads(line)
    if bundle := order["bundle"]:
        with contained(f"analyse {bundle}"):
            oomdoctor(["analyze", bundle, "--html", bundle.removesuffix(SUFFIX) + ".html"], standalone_mode=False)
    for path in order["uploads"]:
        if url := upload_or_spool(path, order["url"], token=order["token"], timeout=UPLOAD_SECONDS):
            say(f"oomdoctor: uploaded to {url}")
