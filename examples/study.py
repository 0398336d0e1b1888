"""Does it help to let the image gate a decoder's outputs? A small study, on the demo set.

    python examples/study.py

For real data, prepare the two stores from your own captions and photos.
"""

from pydantic import Field
from torch import Tensor

import captune


class Gated(captune.Captioner):
    """The image scales each of the recurrent outputs."""

    class Options(captune.Options):
        sharpness: float = Field(1.0, gt=0)

    unused_parameters = frozenset({"image_embedding_size"})

    def __init__(self, spec: captune.ModelSpec) -> None:
        super().__init__(spec, image_size=spec.options.hidden_size)

    def start(self, image: Tensor) -> captune.State:
        gate = (self.spec.options.sharpness * image).sigmoid()
        return self.recurrent.start(len(image)) | {"gate": gate}

    def read(self, words: captune.Words, state: captune.State) -> tuple[Tensor, captune.State]:
        outputs, state = super().read(words, state)
        return outputs * words.spread(state["gate"]), state


def word_overlap(
    captions: list[str], references: list[list[str]], images: list[str]
) -> list[float]:
    """For each image, the share of words that its caption and the nearest reference both have."""

    def overlap(caption: str, reference: str) -> float:
        ours, theirs = set(caption.split()), set(reference.split())
        return len(ours & theirs) / len(ours | theirs)

    return [max(overlap(c, r) for r in refs) for c, refs in zip(captions, references, strict=True)]


SPACE = {
    "objective": word_overlap,
    "trials": 6,
    "limits": {"parameter_count": 20_000},
    "finalists": {"top": 2, "seeds": 3},
    "start_with": [{"architecture": name} for name in (Gated, "merge", "par_inject")],
    "parameters": {
        "architecture": [Gated, "merge", "par_inject"],
        "sharpness": {"low": 1, "high": 16, "log": True},
        "hidden_size": [16, 32, 64],
        "learning_rate": {"low": 5e-3, "high": 3e-2, "log": True},
        "max_epochs": 2,
    },
}

if __name__ == "__main__":  # The trials import this file, for the class and the metric.
    store = captune.prepare("demo", out="stores/shapes")
    other = captune.prepare("demo", out="stores/reworded", all_test=True)
    run = captune.run(SPACE, data=store, out="runs/gating", local=True)

    print("The best validation score in the search, and the most parameters:")
    summaries = [("score", "max"), ("parameter_count", "max")]
    for row in run.trials.group_by("architecture").aggregate(summaries).to_pylist():
        print("  {architecture:<12} {score_max:.3f} {parameter_count_max:>8,}".format(**row))

    print(f"The winner is trial {run.best['trial']}, {run.best['parameters']['architecture']}.")
    for name, figures in ("test", run.best["test"]), ("reworded", captune.evaluate(run, other)):
        print(
            "  CIDEr on {}: {mean:.3f}, from {low:.3f} to {high:.3f}".format(
                name, **figures["cider"]
            )
        )

    print((run.path / "results.tex").read_text())
