"""The card's split, as far as a message's figures go."""

from oomdoctor.causes.from_text.facts import TextFacts
from oomdoctor.model.diagnosis import Account
from oomdoctor.model.vocabulary import AccountKind


def accounts_of(facts: TextFacts) -> list[Account]:
    """Empty where the parts cannot add up to the card, as when the driver has spilled into system RAM."""
    card = facts.card
    if card is None or card.free is None or card.held > card.capacity:
        return []
    pooled = min(facts.text.private_pool_free or 0, card.allocated)
    parts: dict[AccountKind, int] = {
        "unattributed": card.allocated - pooled,
        "private_and_pending": pooled,
        "unusable_cache": card.idle,
        "outside": card.outside or 0,
        "free": min(card.free, card.capacity - card.held),
    }
    return [Account(kind=kind, bytes=amount) for kind, amount in parts.items() if amount]
