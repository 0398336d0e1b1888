"""The notice that goes with every result on demo data."""

from data.catalog import advice_on_data


def demo_notice() -> str:
    return (
        "DEMO DATA: drawn shapes with generated captions; scores on it say nothing about photos. "
        f"{advice_on_data()}"
    )
