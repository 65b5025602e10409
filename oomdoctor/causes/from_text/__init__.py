"""Verdicts from a message's figures and a table's counters, for an incident that has no snapshot."""

from oomdoctor.causes.from_text.card import card_findings
from oomdoctor.causes.from_text.facts import TextFacts
from oomdoctor.causes.from_text.host import host_finding
from oomdoctor.causes.from_text.metal import metal_findings
from oomdoctor.causes.from_text.sparse import sparse_findings
from oomdoctor.causes.from_text.trend import growth_finding
from oomdoctor.model.diagnosis import Finding

# A leak refills whatever room these would give back.
_OUTRANKED_BY_GROWTH = ("capacity", "fragmentation", "unknown")


def findings_of(facts: TextFacts) -> list[Finding]:
    """Best first. Empty when nothing is wrong."""
    if facts.on_host:
        return [host_finding(facts)]
    findings = _from_figures(facts)
    if growth := growth_finding(facts):
        findings = [finding for finding in findings if finding.cause not in ("capacity", "unknown")]
        leads = not findings or findings[0].cause in _OUTRANKED_BY_GROWTH or findings[0].confidence == "low"
        findings.insert(0 if leads else 1, growth)
    return findings


def _from_figures(facts: TextFacts) -> list[Finding]:
    if not facts.failed:
        return []
    if facts.card:
        return card_findings(facts, facts.card)
    if facts.text.kind == "mps" and facts.text.limit and facts.text.allocated is not None:
        return metal_findings(facts, facts.text.limit, facts.text.allocated)
    return sparse_findings(facts)
