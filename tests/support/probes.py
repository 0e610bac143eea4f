"""Finds out which of many probes a compiler accepts, in few runs of it."""


def accepted_among(probes, attempt):
    """`attempt` compiles some probes together. It gives None on success, and else those that its errors name.

    Most probes are refused by their lines, many at a time. A failure that names none is bisected.
    """
    if not probes or (refused := attempt(probes)) is None:
        return probes
    if refused:
        return accepted_among([probe for probe in probes if probe not in refused], attempt)
    half = len(probes) // 2
    return accepted_among(probes[:half], attempt) + accepted_among(probes[half:], attempt) if half else []
