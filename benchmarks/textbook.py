"""The baseline: a careful textbook captioner, on the same cached features.

It has torch's own recurrent module on packed sequences, the loss on real words only, and default
Adam. Its captions are padded once, up front. Its beam search takes one image at a time.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from data.store.reader import Split, Store
from data.store.vocabulary import BOS_ID, EOS_ID, UNKNOWN, Tokenizer
from models.architectures.captioner import Captioner
from models.network import ModelSpec, Network

_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class Captions:
    """A split's captions, padded to [captions, words], with their images' features."""

    def __init__(self, store: Store, split: Split, vocabulary: Tokenizer, device: Any) -> None:
        rows, numbers = store.rows(split), {w: n for n, w in enumerate(vocabulary.words, start=2)}
        pairs = [(at, c) for at, row in enumerate(rows) for c in store.tokens.captions_of(row)]
        coded = [
            torch.tensor([BOS_ID, *(numbers.get(w, UNKNOWN) for w in c), EOS_ID]) for _, c in pairs
        ]
        self.features = torch.tensor(store.features[rows]).to(device, torch.float32)
        self.images = torch.tensor([at for at, _ in pairs], device=device)
        self.tokens = pad_sequence(coded, batch_first=True).to(device)
        self.lengths = torch.tensor([len(caption) - 1 for caption in coded])

    def batches(self, size: int, order: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each batch's features, padded tokens and lengths, longest caption first."""
        for chosen in order.split(size):
            lengths, ranks = self.lengths[chosen].sort(descending=True)
            rows = chosen[ranks].to(self.tokens.device)
            yield self.features[self.images[rows]], self.tokens[rows, : lengths[0] + 1], lengths


class Textbook(nn.Module):
    """A `merge` or `par_inject` captioner, built from torch's own layers."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        chosen = self.chosen = spec.options
        self.merges, image = chosen.architecture == "merge", chosen.image_embedding_size
        self.dropout = nn.Dropout(chosen.image_dropout)
        self.projection = nn.Linear(spec.feature_size, image)
        self.embedding = nn.Embedding(spec.vocabulary_size, chosen.embedding_size)
        inputs = chosen.embedding_size + (0 if self.merges else image)
        self.stack = _CELLS[chosen.cell](inputs, chosen.hidden_size, chosen.layers)
        outputs = chosen.hidden_size + (image if self.merges else 0)
        self.output = nn.Linear(outputs, spec.vocabulary_size)

    @classmethod
    def copy_of(cls, network: Network) -> "Textbook":
        """A textbook captioner with the weights of one of captune's."""
        assert isinstance(network, Captioner)
        twin, softmax = cls(network.spec), network.softmax
        weights = [softmax.from_output.weight]
        if twin.merges:
            weights.append(softmax.from_context.weight)
        twin.output.load_state_dict(
            {"weight": torch.cat(weights, 1), "bias": softmax.from_output.bias}
        )
        twin.projection.load_state_dict(network.projection.state_dict())
        twin.embedding.load_state_dict(network.embedding.state_dict())
        twin.stack.load_state_dict(network.recurrent.stack.state_dict())
        return twin.to(network.device)

    def look(self, features: Tensor) -> Tensor:
        if self.chosen.feature_norm == "l2":
            features = nn.functional.normalize(features, dim=-1)
        image: Tensor = self.projection(self.dropout(features))
        return image

    def forward(self, features: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        """The mean loss per real word."""
        image = self.look(features).unsqueeze(1).expand(-1, tokens.shape[1] - 1, -1)
        words, targets, beside = (
            pack_padded_sequence(part, lengths, batch_first=True)
            for part in (tokens[:, :-1], tokens[:, 1:], image)
        )
        inputs = self.embedding(words.data)
        inputs = inputs if self.merges else torch.cat([inputs, beside.data], dim=1)
        outputs = self.stack(nn.utils.rnn.PackedSequence(inputs, words.batch_sizes))[0].data
        outputs = torch.cat([outputs, beside.data], dim=1) if self.merges else outputs
        return nn.functional.cross_entropy(self.output(outputs), targets.data)

    def learn(self, optimizer: torch.optim.Optimizer, captions: Captions) -> None:
        """Train for one epoch."""
        self.train()
        for batch in captions.batches(
            self.chosen.batch_size, torch.randperm(len(captions.lengths))
        ):
            optimizer.zero_grad()
            self(*batch).backward()
            optimizer.step()

    @torch.no_grad()
    def beam_search(self, features: Tensor, width: int, max_length: int = 20) -> list[int]:
        """One image's caption. A beam is its log-probability, its tokens and its state's row."""
        self.eval()
        image, state = self.look(features), None
        beams: list[tuple[float, list[int], int]] = [(0.0, [BOS_ID], 0)]
        for step in range(max_length):
            ended = [beam for beam in beams if step and beam[1][-1] == EOS_ID]
            live = [beam for beam in beams if beam not in ended]
            rows = [row for _, _, row in live]
            if state is not None:
                state = tuple(s[:, rows] for s in state) if type(state) is tuple else state[:, rows]
            inputs = self.embedding(torch.tensor([b[1][-1] for b in live], device=image.device))
            beside = image.expand(len(live), -1)
            inputs = inputs if self.merges else torch.cat([inputs, beside], dim=1)
            outputs, state = self.stack(inputs[None], state)
            outputs = torch.cat([outputs[0], beside], dim=1) if self.merges else outputs[0]
            scores = self.output(outputs).log_softmax(dim=1)
            scores[:, [UNKNOWN] if step else [EOS_ID, UNKNOWN]] = -torch.inf
            values, words = (part.tolist() for part in scores.topk(width))
            offers = [
                (total + value, [*tokens, word], row)
                for row, (total, tokens, _) in enumerate(live)
                for value, word in zip(values[row], words[row], strict=True)
            ]
            beams = sorted(ended + offers, key=lambda beam: -beam[0])[:width]
            if beams[0][1][-1] == EOS_ID:
                break
        return [token for token in beams[0][1][1:] if token != EOS_ID]
