"""What is known about each metric: its label, its direction, its bounds and how it is scored."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from models.metrics.coco import bleu, cider, rouge_l, sentence_bleu
from models.metrics.scores import References, Scores, Sentence
from models.plugins import is_custom

Scorer = Callable[[Sequence[Sentence], References], Scores]


@dataclass(frozen=True)
class Metric:
    """A way to score a model, built in or custom."""

    name: str
    """Its key in spaces and in every file."""
    label: str
    """What people read."""
    scorer: Scorer | None = None
    """Set if it needs only captions and references. One scorer may give several metrics."""
    direction: Literal["maximize", "minimize"] = "maximize"
    bounds: tuple[float, float] = (0, 1)
    judges_captions: bool = True
    """False for one that judges the model's probabilities, which no decoding changes."""
    depends_on_vocabulary: bool = False
    """Whether a model's vocabulary sets its scale, as `comparable.py` explains."""

    def signed_score(self, value: float) -> float:
        """`value` with its sign set so that more is better."""
        return value if self.direction == "maximize" else -value

    @property
    def is_custom(self) -> bool:
        """Whether it is a user's function, named as `module:function`."""
        return is_custom(self.name)

    @property
    def for_decodings(self) -> "Metric":
        """The metric that ranks the decoding options when this one is the objective."""
        return self if self.judges_captions else CIDER


class _ByName(dict[str, Metric]):
    """Built-in metrics by name. For `module:function` it makes a custom one, importing nothing."""

    def __missing__(self, name: str) -> Metric:
        if not (metric := Metric(name, name, bounds=(-math.inf, math.inf))).is_custom:
            raise KeyError(name)
        return metric


CIDER = Metric("cider", "CIDEr", cider, bounds=(0, math.inf))
LOSS = Metric(
    "loss",
    "Loss per word",
    direction="minimize",
    bounds=(0, math.inf),
    judges_captions=False,
    depends_on_vocabulary=True,
)
_BUILT_IN = [
    CIDER,
    *(Metric(f"bleu{size}", f"BLEU-{size}", bleu) for size in range(1, 5)),
    Metric("meteor", "METEOR"),
    Metric("rouge_l", "ROUGE-L", rouge_l),
    Metric("sentence_bleu1", "Sentence BLEU-1", sentence_bleu),
    Metric("sentence_bleu4_only", "Sentence 4-gram BLEU", sentence_bleu),
    Metric("vocabulary_used", "Vocabulary used", depends_on_vocabulary=True),
    LOSS,
]
METRICS = _ByName({metric.name: metric for metric in _BUILT_IN})
"""All built-in metrics, in the order of a report's tables."""
OBJECTIVES = _ByName({m.name: m for m in _BUILT_IN if m.scorer or m is LOSS})
"""The metrics that a worker can measure after every epoch."""

if TYPE_CHECKING:  # mypy takes no computed Literal.
    ObjectiveName = str
else:
    ObjectiveName = Literal[*OBJECTIVES] | Annotated[str, Field(pattern=r"^[\w.-]+:[\w.]+$")]


def in_table_order(names: Iterable[str]) -> list[str]:
    """Sort the names of metrics: custom ones first, then the built-in ones as in `METRICS`."""
    given = dict.fromkeys(names)
    return [name for name in given if name not in METRICS] + [n for n in METRICS if n in given]
