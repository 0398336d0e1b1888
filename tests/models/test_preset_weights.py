"""`init: xavier` leaves alone what a user's `__init__` has set, and nothing else."""

import pytest
import torch

from models.architectures import configure
from models.training.trainer import Trainer
from tests import user_code
from tests.helpers import TILES
from tests.user_code import tiny_store

write_module = user_code.write_module

NET = """
import copy, torch
from torch import nn
from models.architectures import {base}

class Net({base}):
    def __init__(self, spec):
        super().__init__(spec)
        self.extra = nn.Linear(3, 3)
        {line}
        self.as_built = copy.deepcopy(self.state_dict())
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny_store(tmp_path_factory.mktemp("preset") / "store", grid=TILES)


@pytest.fixture
def build(store, write_module):
    def build(line, base="Merge", **options):
        write_module("net", NET.format(base=base, line=line))
        parameters = configure({"architecture": "net:Net", "hidden_size": 8})
        return Trainer(store, parameters, seed=3, **options).network

    return build


def untouched(network):
    weights = network.named_parameters()
    return {name for name, weight in weights if torch.equal(weight, network.as_built[name])}


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("self.embedding.weight.data[:] = 7", "embedding.weight"),
        ("self.extra.weight.data = torch.eye(3)", "extra.weight"),
        ("self.extra.weight.detach().numpy()[:] = 1", "extra.weight"),
        ("self.extra.weight.data.mul_(0.1)", "extra.weight"),
        ("nn.init.orthogonal_(self.extra.weight)", "extra.weight"),
        ("nn.init.normal_(self.projection.weight, std=0.02)", "projection.weight"),
        ("nn.init.constant_(self.extra.bias, -2)", "extra.bias"),
        ("nn.init.zeros_(self.recurrent.stack.bias_ih_l0)", "recurrent.stack.bias_ih_l0"),
        ("self.extra.load_state_dict(nn.Linear(3, 3).state_dict())", "extra.weight extra.bias"),
        ("self.extra.weight.data = nn.Linear(3, 3).weight.detach().clone()", "extra.weight"),
        ("self.extra.requires_grad_(False)", "extra.weight extra.bias"),
        ("self.e = nn.Embedding.from_pretrained(torch.rand(4, 2), freeze=False)", "e.weight"),
        ("self.own = nn.Parameter(torch.zeros(3, 3))", "own"),
        ("self.own = nn.Parameter(torch.randn(3, 3))", "own"),
        ("nn.init.eye_(self.extra.weight); self.all = nn.Sequential(self.extra)", "extra.weight"),
    ],
)
def test_a_weight_that_is_set_by_any_means_stays(build, line, kept):
    assert untouched(build(line)) == set(kept.split())


def test_of_a_weight_that_is_partly_set_the_rest_is_xaviers(build):
    plain, weight = (
        build(line).embedding.weight for line in ("pass", "self.embedding.weight.data[1] = 7")
    )
    assert (weight[1] == 7).all()
    assert torch.equal(weight[2:], plain[2:])


@pytest.mark.parametrize(
    ("base", "line"),
    [
        ("Merge", "self.own = nn.Parameter(torch.empty(3, 3))"),
        ("Merge", "self.own = nn.Parameter(torch.Tensor(3, 3))"),
        ("Merge", "self.twin = copy.deepcopy(self.extra)"),
        ("Merge", "self.a, self.b = nn.Embedding(4, 2, padding_idx=0), nn.GRU(2, 2)"),
        ("Merge", "self.more = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 4), 2)"),
        ("Merge", "self.own = nn.Parameter(torch.arange(3), requires_grad=False)"),
        ("Merge", "self.extra = nn.utils.skip_init(nn.Linear, 5, 3)"),
        ("Attention", "pass"),
        ("Transformer", "pass"),
    ],
)
def test_what_nobody_set_is_initialised_bit_for_bit_as_without_the_check(build, base, line):
    kept, overwritten = (build(line, base, keeps_preset_weights=keeps) for keeps in (True, False))
    assert all(map(torch.equal, kept.parameters(), overwritten.parameters()))


def test_a_subclass_of_the_transformer_keeps_its_embeddings(build):
    network = build("self.softmax.from_output.weight.data.fill_(1)", "Transformer")
    assert (network.softmax.from_output.weight == 1).all()
