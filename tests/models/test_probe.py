"""A model is refused once its architecture computes something else, and only then."""

import json
from pathlib import Path

import pytest
import torch

import captune as api
from data.errors import InputError
from models.architectures import FROM_SCRATCH, configure
from models.plugins import code_hashes
from models.probe import gives_answer, take_answer
from models.saved.folder import export_model
from models.settings import Decoding
from models.training.trainer import Trainer
from tests import user_code
from tests.helpers import REGIONS, new_network, small
from tests.user_code import tiny_store

write_module = user_code.write_module

NET = """
from pathlib import Path
import numpy, torch, captune

class Net(captune.Captioner):
    def __init__(self, spec):
        super().__init__(spec, input_context=spec.options.image_embedding_size)

    def start(self, image):
        from late import squash
        context = float(Path("gain.txt").read_text()) * squash(image)
        return self.recurrent.start(len(image), context=context)

    def logits(self, words, state):
        scores, state = super().logits(words, state)
        return scores, state
"""
RETURN = "return scores, state"
CHANGED = "no longer computes what it did"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny_store(tmp_path_factory.mktemp("probe") / "store")


@pytest.fixture
def train(store, write_module):
    def train(code=NET):
        write_module("late", "from torch import tanh as squash")
        write_module("net", code)
        Path("gain.txt").write_text("2")
        trainer = Trainer(store, small(architecture="net:Net", min_token_count=1))
        trainer.run_epoch()
        hashes = code_hashes(["net:Net"], [Path.cwd()])
        export_model(trainer, Decoding(max_length=8), Path("model"), hashes)
        return captions()

    def captions():
        return api.load_model("model").caption_features(store.features)

    train.captions = captions
    return train


def edit_description(change):
    change(content := json.loads((file := Path("model/model.json")).read_text()))
    file.write_text(json.dumps(content))


@pytest.mark.parametrize(
    "edit",
    [
        "return scores * 1.02, state",
        "return scores + (len(words.step_sizes) == 1) * (torch.arange(len(scores[0])) == 0), state",
        "return (scores.flip(1) if len(words.ids) == 1 else scores), state",
        "return scores, {name: 0.9 * tensor for name, tensor in state.items()}",
        f"{RETURN}\n    def reorder_state(self, state, rows):\n"
        "        return {name: tensor[: len(rows)] for name, tensor in state.items()}",
        "return scores + torch.rand_like(scores), state",
        "raise KeyError",
    ],
)
def test_an_edit_of_any_step_is_refused(train, write_module, edit):
    train()
    write_module("net", NET.replace(RETURN, edit))
    with pytest.raises(InputError, match=rf"{CHANGED}.*net\.py was edited"):
        train.captions()


def test_a_late_import_and_a_data_file_count_too(train, write_module):
    train()
    Path("gain.txt").write_text("2.5")
    with pytest.raises(InputError, match=CHANGED):
        train.captions()
    Path("gain.txt").write_text("2")
    write_module("late", "from torch import relu as squash")
    with pytest.raises(InputError, match=CHANGED):
        train.captions()


def test_a_comment_a_new_name_and_other_rounding_change_nothing(train, write_module, caplog):
    before = train()
    in_doubles = "return (scores.double() / 3 * 3 + 1).float(), state  # The same."
    write_module("renamed", NET.replace(RETURN, in_doubles).replace("class Net", "class Other"))
    edit_description(lambda content: content["parameters"].update(architecture="renamed:Other"))
    assert (train.captions(), caplog.text) == (before, "")


@pytest.mark.parametrize("noise", ["torch", "numpy.random.default_rng()"])
def test_a_random_network_still_loads(train, noise):
    draw = "rand(scores.shape)" if noise == "torch" else "random(scores.shape, 'f')"
    assert train(NET.replace(RETURN, f"return scores + torch.as_tensor({noise}.{draw}), state"))


def test_a_model_with_hashes_alone_is_refused_after_any_edit_with_a_remedy(train, write_module):
    before = train()
    edit_description(lambda content: (content.pop("probe"), content.update(format_version=2)))
    write_module("moved", NET)
    edit_description(lambda content: content["parameters"].update(architecture="moved:Net"))
    assert train.captions() == before
    write_module("moved", NET + "# A comment.")
    with pytest.raises(InputError, match=r"moved\.py was edited.*delete `code`"):
        train.captions()
    edit_description(lambda content: content.pop("code"))
    assert train.captions() == before


@pytest.mark.parametrize("architecture", FROM_SCRATCH)
def test_each_built_in_network_answers_alike_up_to_rounding(architecture):
    torch.manual_seed(0)
    parameters = configure({"architecture": architecture, "hidden_size": 16})
    answer = take_answer(network := new_network(parameters, 50, grid=REGIONS), 20)
    for error, is_same in ((1e-6, True), (0.05, False)):
        for weight in network.parameters():
            weight.data *= 1 + error * torch.randn_like(weight)
        assert gives_answer(network, answer) == is_same
