"""A model's card: a README.md in the form of the Hugging Face hub's, with YAML front matter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData

from data.errors import counted
from data.io.files import write_json, write_text
from data.prepare.demo import DEMO
from models.metrics.registry import METRICS, in_table_order
from models.plugins import is_custom
from models.saved.folder import Description, read_description
from search.console.scores import score_text
from search.console.table import Table, markdown_prose, markdown_text
from search.record.card import CardContent, Figures, read_card
from search.record.outputs import CARD, README, README_MARK
from search.record.privacy import without_folders
from search.record.state import is_pretrained, max_epochs_of
from search.report import tables

_TASK = "image-to-text"
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_BASELINES = {
    "nearest": "A caption of the nearest training photos",
    "zero_shot": "The vision-language model, with no training",
    "reused": "The model of {run}",
}


def write_card(model: Path, content: CardContent) -> None:
    """Write card.json and README.md into a new model's folder."""
    write_json(model / CARD, content.model_dump())
    about = read_description(model)
    write_text(model / README, _Card(about, content).text("captune", _how_to_load(about)))


def write_card_of_export(model: Path, export: Path, how_to_load: str, library: str) -> None:
    """Write README.md into `export`, which holds the model in the form of another `library`.

    `how_to_load` is the Markdown of that section, and the only place where the card has code.
    """
    about = read_description(model)
    content = read_card(model, about.seed, about.decoding)
    write_text(export / README, _Card(about, content).text(library, how_to_load))


@dataclass(frozen=True)
class _Card:
    """The sections of a card. `content` is None for an older model that has left its run."""

    about: Description
    content: CardContent | None

    def text(self, library: str, how_to_load: str) -> str:
        limits = "\n".join(f"- {markdown_prose(limit)}" for limit in self._limits(library))
        parts = [
            f"---\n{self._metadata(library).to_yaml()}\n---",
            README_MARK,
            f"# {markdown_text(self._title)}",
            self._facts().as_markdown(),
            *("## How to load it", how_to_load.strip()),
            *("## Scores", *self._scores()),
            *("## Limits", limits),
        ]
        return "\n\n".join(parts) + "\n"

    @property
    def _architecture(self) -> str:
        return str(self.about.parameters.get("architecture"))

    @property
    def _is_adapter(self) -> bool:
        return is_pretrained(self.about.parameters)

    @property
    def _is_untrained(self) -> bool:
        """Whether it is a base model with a prompt, which can win a search."""
        return self._is_adapter and not max_epochs_of(self.about.parameters)

    @property
    def _title(self) -> str:
        base = self._encoder_name.rpartition("/")[2]
        added = "a prompt" if self._is_untrained else "LoRA"
        kind = f"{base} with {added}" if self._is_adapter else self._architecture
        return f"{kind} on {self._data_name(self.about.data)}"

    @property
    def _encoder_name(self) -> str:
        return without_folders(self.about.encoder.name or "not recorded")

    @property
    def _has_local_weights(self) -> bool:
        return bool(self.about.encoder.weights or self.about.encoder.local_folder)

    def _data_name(self, store: str) -> str:
        return "DEMO DATA" if self.about.demo else without_folders(store)

    def _metadata(self, library: str) -> ModelCardData:
        """The front matter. A decoder that only reads an encoder's features has no base model."""
        is_published = _HUB_ID.fullmatch(self._encoder_name) and not self._has_local_weights
        base = self._encoder_name if self._is_adapter and is_published else None
        return ModelCardData(
            base_model=base,
            base_model_relation=base and "adapter",
            library_name=library,
            pipeline_tag=_TASK,
            tags=["captune", "image-captioning", *(["lora"] if self._is_adapter else [])],
            model_name=_plain(self._title) if self.content else None,
            eval_results=self._test_results(self.content) if self.content else None,
        )

    def _test_results(self, content: CardContent) -> list[EvalResult]:
        return [
            EvalResult(
                task_type=_TASK,
                task_name="Image captioning",
                dataset_type="custom",  # A store is no set of the hub's, even if one has its name.
                dataset_name=_plain(self._data_name(content.data)),
                dataset_split="test",
                metric_type=_plain(metric),
                metric_name=_plain(METRICS[metric].label),
                metric_value=content.test[metric].mean,
            )
            for metric in in_table_order(content.test)
        ]

    def _facts(self) -> Table:
        about, content = self.about, self.content
        photos = content and content.images.get("train")
        data = self._data_name(about.data) + (f", {counted(photos, 'photo')}" if photos else "")
        prompt = self._is_adapter and about.parameters.get("prompt")
        rows = [
            ["Training data", "none" if self._is_untrained else data],
            ["Base model" if self._is_adapter else "Encoder", self._encoder()],
            ["Decoder", self._decoder()],
            *([["Prompt", str(prompt)]] if prompt else []),
            ["Decoding", str(about.decoding)],
            ["Seed", str(about.seed)],
        ]
        if content:
            rows.append(["Parameters", f"{content.parameter_count:,}"])
            rows.append(["Vocabulary", counted(content.vocabulary_size, "token")])
        made = "chosen" if self._is_untrained else "trained"
        return Table(f"An image captioner, {made} with captune.", ["", "This model"], rows)

    def _encoder(self) -> str:
        encoder, details = self.about.encoder, [self._encoder_name]
        if encoder.revision:
            details.append(f"revision {encoder.revision}")
        if self._has_local_weights:
            details.append("with local weights")
        if not self._is_adapter:
            details.append(f"frozen, {counted(encoder.feature_size, 'feature')} for a photo")
        return ", ".join(details)

    def _decoder(self) -> str:
        if not self._is_adapter:
            return self._architecture
        if self._is_untrained:
            return "the base model's. Its adapter is untrained, and changes nothing"
        settings = self.about.parameters.items()
        lora = (f"{name}={value}" for name, value in settings if name.startswith("lora_"))
        return f"the base model's, with a LoRA adapter: {', '.join(lora)}"

    def _scores(self) -> Iterator[str]:
        if not (content := self.content):
            yield "None were recorded with this model. `captune evaluate` scores it on a store."
            return
        columns = {"Test": content.test, "Validation": content.val}
        note = "Scores are not times 100. Each interval covers the choice of photos"
        if content.test_over_seeds:
            columns[f"Test, mean of {content.seeds} seeds"] = content.test_over_seeds
            note += (
                ", and in the last column the noise between seeds too. That column is this "
                "model's configuration, of whose seeds it was the best on validation"
            )
        rows = [
            [METRICS[metric].label, *(_cell(figures, metric) for figures in columns.values())]
            for metric in in_table_order(content.test)
        ]
        counts = content.images
        on = f" ({counts['test']:,} test and {counts['val']:,} validation photos)" if counts else ""
        title = f"On {self._data_name(content.data)}{on}, with 95% intervals."
        yield Table(title, ["Metric", *columns], rows, note=f"{note}.").as_markdown()
        if baselines := _baselines_table(content):
            yield baselines.as_markdown()

    def _limits(self, library: str) -> Iterator[str]:
        about, content = self.about, self.content
        if about.demo:
            yield "DEMO DATA: it has seen only drawn shapes, so it is of no use on photos."
        if content:
            yield from content.warnings
            if content.decoding != about.decoding:
                yield f"The scores are those of another decoding: {content.decoding}."
            yield "Validation chose this model, so those scores are optimistic. Quote the test's."
            yield (
                "Scores are on captune's own tokenizer. Most papers use the COCO server's, which "
                "`captune evaluate --tokenizer ptb` applies."
            )
        if self._is_adapter:
            yield (
                "The base model's own training data may hold the test photos and their captions, "
                "which would make its scores and this model's too good. That cannot be checked."
            )
        else:
            if about.encoder.name != DEMO:
                yield "The encoder's own training data may hold the test photos."
            yield "It writes only words of its training captions, in lower case and unpunctuated."
        yield (
            "It may describe what is not there, above all in photos unlike those that it was "
            "trained on. It has its training captions' biases, and may repeat their words."
        )
        if library == "captune":
            yield "Whoever has this folder and a photo can test whether it was trained on that."
        source = "base model" if self._is_adapter else "encoder"
        yield f"No licence is stated here: those of the data and of the {source} may apply."


def _baselines_table(content: CardContent) -> Table | None:
    """The model beside its baselines. An earlier model that was delivered is this one."""
    if not (baselines := [entry for entry in content.baselines if not entry.delivered]):
        return None
    metric = baselines[0].metric
    rows = [["This model", _cell(content.test, metric), _cell(content.val, metric)]]
    for entry in baselines:
        name = _BASELINES[entry.name].format(run=entry.run)
        if entry.prompt:
            name += f', asked "{entry.prompt}"'
        if entry.images["test"] != content.images.get("test", entry.images["test"]):
            name += f", on {counted(entry.images['test'], 'test photo')}"
        rows.append([name, _cell(entry.test, metric), _cell(entry.val, metric)])
    return Table(f"Baselines by {METRICS[metric].label}.", ["", "Test", "Validation"], rows)


def _cell(figures: Figures, metric: str) -> str:
    if (figure := figures.get(metric)) is None:
        return ""
    mean = score_text(figure.mean)
    return f"{mean} ({tables.interval(figure)})" if figure.low < figure.high else mean


def _plain(name: str) -> str:
    """A name for the front matter, which a viewer that does not know it reads as Markdown."""
    return re.sub(r"[^\w .:+-]", "_", name)


def _how_to_load(about: Description) -> str:
    encoder, notes = about.encoder, []
    if encoder.name == DEMO or (encoder.name and encoder.preprocessing):
        imports, call = "import captune", 'model.caption("photo.jpg")'
    else:
        imports = "import numpy\nimport captune"
        call = 'model.caption_features(numpy.load("features.npy"))'
        notes.append(
            "Its features were made elsewhere, so it cannot read photos. Give it a row for each, "
            "made in the same way."
        )
        if encoder.grid and not encoder.is_averaged:
            notes.append("If `model.needs_grid`, give their patches too, as `grid=`.")
    if is_custom(str(about.parameters.get("architecture"))):
        notes.append("The decoder's module is not in this folder, and must be importable.")
    code = f'```python\n{imports}\n\nmodel = captune.load_model(".")\nprint({call})\n```'
    return "\n\n".join(filter(None, ["In this folder:", code, " ".join(notes)]))
