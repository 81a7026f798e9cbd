"""How long a silent worker is believed to be alive. The fleet's other intervals are fractions of it."""

from intarsia_store.settings import positive_setting


def lease_ms() -> int:
    return positive_setting("INTARSIA_LEASE_SECONDS", 20) * 1000


def resend_after_ms() -> int:
    return lease_ms() // 2


def heartbeat_seconds() -> float:
    return lease_ms() / 4000


def sweep_seconds() -> float:
    return lease_ms() / 10_000
