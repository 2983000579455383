"""What the renderers add to a bound's `Section`."""

from advaudit.results.formatting import percent


def term_share(share: float | None) -> str:
    """Format a term's share of the total. A row without one stays blank."""
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.001 else percent(share)
