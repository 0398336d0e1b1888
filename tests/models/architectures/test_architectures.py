"""The recurrent architectures that see one vector, against their definitions."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from data.errors import InputError
from data.store.vocabulary import Vocabulary
from models.architectures import FROM_SCRATCH, build_network, configure, find_architecture
from models.batches import CaptionBatches
from models.layers import softmax_layer
from models.layers.recurrent import Recurrent
from models.network import ModelSpec, Words
from tests.helpers import make_store, new_network, small

CELLS = ("lstm", "gru", "rnn")
RECURRENT = [name for name, kind in FROM_SCRATCH.items() if not kind.sees_grid]
every_model = pytest.mark.parametrize(
    ("architecture", "cell"), list(itertools.product(RECURRENT, CELLS))
)
CAPTIONS = ["a dog runs on the grass", "cats", "the red cat sleeps", "a dog sleeps", "birds fly"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    splits = {"train": [[caption] for caption in CAPTIONS], "val": [["a"]], "test": [["a"]]}
    store = make_store(tmp_path_factory.mktemp("tiny") / "store", **splits)
    vocabulary = Vocabulary.from_store(store, 1)
    batches = CaptionBatches(store, "train", vocabulary, network_for(vocabulary))
    return vocabulary, next(batches.batches(len(CAPTIONS)))


def network_for(vocabulary, **changes):
    torch.manual_seed(0)
    return new_network(small(**{"init": "default"} | changes), len(vocabulary))


def textbook_loss(network, batch):
    """The definitions of docs/spaces.md, a caption at a time, on torch's own layers."""
    architecture, stack = network.spec.parameters.architecture, network.recurrent.stack
    total = 0
    for row, features in enumerate(batch.features):
        in_caption = batch.words.rows == row
        image = network.projection(features / features.norm())
        inputs, first = network.embedding(batch.words.ids[in_caption]), None
        beside = image.expand(len(inputs), -1)
        if architecture == "pre_inject":
            inputs = torch.cat([image[None], inputs])
        elif architecture == "par_inject":
            inputs = torch.cat([inputs, beside], dim=1)
        elif architecture == "init_inject":
            first = image.expand(stack.num_layers, -1).contiguous()
            first = (first, torch.zeros_like(first)) if isinstance(stack, nn.LSTM) else first
        outputs = stack(inputs, first)[0][-len(beside) :]
        weight = network.softmax.from_output.weight
        if architecture == "merge":
            outputs = torch.cat([outputs, beside], dim=1)
            weight = torch.cat([weight, network.softmax.from_context.weight], dim=1)
        logits = outputs @ weight.T + network.softmax.from_output.bias
        total += nn.functional.cross_entropy(logits, batch.targets[in_caption], reduction="sum")
    return total


def test_a_batch_holds_every_real_word_and_no_padding(data):
    vocabulary, batch = data
    assert len(batch.targets) == sum(len(caption.split()) + 1 for caption in CAPTIONS)
    longest = batch.words.rows == 0
    assert vocabulary.decode(batch.words.ids[longest]) == ["<edge>", *CAPTIONS[0].split()]
    assert vocabulary.decode(batch.targets[longest]) == [*CAPTIONS[0].split(), "<edge>"]


@pytest.mark.parametrize("path", ["cpu", "gpu"])
@pytest.mark.parametrize("layers", [1, 3])
@every_model
def test_loss_and_gradients_equal_torchs_own(data, monkeypatch, architecture, cell, layers, path):
    vocabulary, batch = data
    monkeypatch.setattr(Recurrent, "uses_torch_module", path == "gpu")
    monkeypatch.setattr(softmax_layer, "_MOST_LOGITS", 8 * len(vocabulary))  # several blocks
    network = network_for(vocabulary, architecture=architecture, cell=cell, layers=layers)
    ours = network.loss(batch.features, batch.words, batch.targets) / len(batch.targets)
    theirs = textbook_loss(network, batch) / len(batch.targets)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(loss, list(network.parameters())) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("path", ["cpu", "gpu"])
@every_model
def test_step_by_step_equals_the_training_pass(data, monkeypatch, architecture, cell, path):
    vocabulary, batch = data
    monkeypatch.setattr(Recurrent, "uses_torch_module", path == "gpu")
    network = network_for(vocabulary, architecture=architecture, cell=cell, layers=2)
    at_once, final = network.logits(batch.words, network.look(batch.features))
    state, steps = network.look(batch.features), []
    for ids in batch.words.ids.split(batch.words.step_sizes):
        state = {name: tensor[: len(ids)] for name, tensor in state.items()}
        logits, state = network.logits(Words.one_each(ids), state)
        steps.append(logits)
    torch.testing.assert_close(torch.cat(steps), at_once)
    torch.testing.assert_close(state, {name: tensor[:1] for name, tensor in final.items()})
    torch.testing.assert_close(
        nn.functional.cross_entropy(torch.cat(steps), batch.targets, reduction="sum"),
        network.loss(batch.features, batch.words, batch.targets),
    )


@every_model
def test_one_batch_is_overfitted_and_needs_its_own_images(data, architecture, cell):
    vocabulary, batch = data
    network = network_for(vocabulary, architecture=architecture, cell=cell, init="xavier")
    optimizer = torch.optim.Adam(network.parameters(), 0.03)

    def loss(features):
        return network.loss(features, batch.words, batch.targets) / len(batch.targets)

    for _ in range(80):
        optimizer.zero_grad()
        loss(batch.features).backward()
        optimizer.step()
    assert loss(batch.features) < 0.02
    assert loss(batch.features.roll(1, dims=0)) > 0.5


@pytest.mark.parametrize(
    ("architecture", "count"), [("merge", 1_995_030), ("par_inject", 1_615_382)]
)
def test_parameter_counts_are_tantis(architecture, count):
    sizes = dict.fromkeys(("hidden_size", "embedding_size", "image_embedding_size"), 128)
    network = build_network(
        ModelSpec(configure(sizes | {"architecture": architecture}), 4096, 3478)
    )
    second_lstm_bias = 4 * 128
    assert network.parameter_count == count + second_lstm_bias


@pytest.mark.parametrize("architecture", FROM_SCRATCH)
def test_the_image_size_is_declared_unused_just_where_it_is(data, architecture):
    counts = {
        network_for(data[0], architecture=architecture, image_embedding_size=size).parameter_count
        for size in (5, 6)
    }
    assert (len(counts) == 1) == (
        "image_embedding_size" in FROM_SCRATCH[architecture].unused_parameters
    )


def test_xavier_starts_biases_at_zero_and_the_forget_gate_at_one(data):
    for name, parameter in network_for(data[0], init="xavier", layers=2).named_parameters():
        if "bias_ih" in name:
            assert parameter.tolist() == np.repeat([0, 1, 0, 0], 24).tolist()
        elif "bias" in name:
            assert not parameter.any()
        else:
            bound = (6 / sum(parameter.shape)) ** 0.5
            assert 0.9 * bound < parameter.abs().max() <= bound


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("merged", "Did you mean 'merge'"),
        ("no_such_module:Net", "ModuleNotFoundError"),
        ("json:JSONDecoder", "subclass of captune.Captioner"),
        ("captune:Captioner", "defines `start`"),
        ("models:Net", "rename yours"),
    ],
)
def test_an_unusable_architecture_is_explained(name, words):
    with pytest.raises(InputError, match=words):
        find_architecture(name)


def test_batches_are_the_same_when_the_device_keeps_the_features(demo_store, monkeypatch):
    def first_batch():
        vocabulary = Vocabulary.from_store(demo_store, 1)
        captions = CaptionBatches(demo_store, "val", vocabulary, network_for(vocabulary))
        return next(captions.batches(7, np.random.default_rng(0)))

    mapped = first_batch()
    monkeypatch.setattr(CaptionBatches, "keeps_features", True)
    assert torch.equal(first_batch().features, mapped.features)


def test_the_loss_never_holds_all_logits_at_cocos_vocabulary():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            result = operation(*arguments, **options or {})
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    network = build_network(ModelSpec(small(), 8, 15_000))
    words = Words(torch.arange(100).repeat(20), [100] * 20, ids := torch.randint(15_000, (2000,)))
    with Largest() as largest:
        network.loss(torch.rand(100, 8), words, ids).backward()
    assert 100 * 15_000 <= largest.size <= 2**22


def test_smoothing_and_tying_give_torchs_own_gradients(data):
    vocabulary, batch = data
    network = network_for(vocabulary, label_smoothing=0.2, embeddings="tied")
    assert network.embedding.weight is network.softmax.from_output.weight
    logits, _ = network.logits(batch.words, network.look(batch.features))
    theirs = nn.functional.cross_entropy(
        logits, batch.targets, reduction="sum", label_smoothing=0.2
    )
    losses = (network.loss(batch.features, batch.words, batch.targets), theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, list(network.parameters())) for x in losses)
    )
