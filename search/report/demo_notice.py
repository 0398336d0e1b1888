"""The notice that goes with every result on demo data."""

from data.catalog import PUBLIC_SETS


def demo_notice(wanted: str | None = None) -> str:
    """`wanted` is the data that the space names."""
    real = wanted if wanted in PUBLIC_SETS else "flickr8k"
    return (
        "DEMO DATA: drawn shapes with generated captions; scores on it say nothing about photos. "
        f"For real data add `--data {real}` (a download of {PUBLIC_SETS[real].size}), "
        "or make a store of your own with `captune prepare`."
    )
