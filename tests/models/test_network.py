"""The trainer and the decoder, on custom networks."""

import pytest
import torch

import captune as api
from data.errors import InputError
from data.store.tokenizer import detokenize
from models.architectures import configure
from models.decoding import decode
from models.saved.folder import export_model
from models.settings import Decoding
from models.training.checkpoint import restore_checkpoint, save_checkpoint
from models.training.trainer import Trainer
from tests import custom_networks
from tests.helpers import new_network, small, write_space


def custom(name, **values):
    return configure(
        {"architecture": f"tests.custom_networks:{name}", "learning_rate": 0.02} | values
    )


def test_a_bare_network_trains_resumes_and_exports(demo_store, tmp_path):
    whole, resumed = (Trainer(demo_store, custom("Bigram", width=24)) for _ in range(2))
    first = whole.run_epoch()
    save_checkpoint(whole, tmp_path / "checkpoint")
    restore_checkpoint(resumed, tmp_path / "checkpoint")
    assert whole.run_epoch().val_loss == resumed.run_epoch().val_loss < first.val_loss
    export_model(whole, how := Decoding(beam_width=2), tmp_path / "model")
    model, features = (
        api.load_model(tmp_path / "model"),
        demo_store.features[demo_store.rows("val")],
    )
    assert model.caption_features(features) == list(map(detokenize, whole.validation.caption(how)))


@pytest.mark.parametrize(
    "how", [Decoding(), Decoding(temperature=1), Decoding(beam_width=4)], ids=str
)
def test_a_network_reorders_its_own_state(demo_store, how):
    captions = []
    for name in ("Bigram", "SharedImages"):
        torch.manual_seed(0)
        captions.append(
            decode(new_network(custom(name), 6, 100), 9 * demo_store.features[:30], how)
        )
    assert captions[0] == captions[1]
    assert len(set(map(tuple, captions[0]))) > 1


def test_a_class_fills_its_own_weights_in_a_new_training_alone(demo_store, tmp_path, monkeypatch):
    trainer = Trainer(demo_store, small(architecture="tests.custom_networks:Pretrained"))
    lengths = [len(token) for token in trainer.vocabulary.tokens]
    assert trainer.network.embedding.weight[:, 0].tolist() == lengths
    assert not trainer.network.projection.bias.any()  # The rest is still Xavier's.
    export_model(trainer, Decoding(), tmp_path / "model")
    # Its vectors are not shipped.
    monkeypatch.setattr(custom_networks.Pretrained, "fill_weights", None)
    assert api.load_model(tmp_path / "model").caption_features(demo_store.features[:1])


@pytest.mark.parametrize("command", ["train", "run"])
def test_a_network_that_needs_a_grid_is_refused_before_any_training(captune, tmp_path, command):
    config = write_space(tmp_path, "parameters: {architecture: 'tests.custom_networks:NeedsGrid'}")
    captune(command, config, "--out", tmp_path / "out").refused(
        "NeedsGrid needs a grid", "captune prepare demo --grid"
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["attention", "view", "norm", "gate", "image", "memory"])
def test_no_member_of_a_captioner_hides_a_layer_of_a_subclass(name):
    network = new_network(small(), 5)
    setattr(network, name, layer := torch.nn.Identity())
    assert getattr(network, name) is layer


def test_options_add_to_those_of_the_base_classes_and_the_nearest_default_wins():
    options = new_network(custom("Deep", hidden_size=6, biased=True), 5).spec.options
    assert (options.layers, options.sharpness, options.biased, options.cell) == (3, 2, True, "lstm")
    assert isinstance(options, custom_networks.Deep.Options)
    with pytest.raises(InputError, match="layers must divide hidden_size"):
        custom("Deep", hidden_size=7)
    with pytest.raises(InputError, match="cell"):
        custom("Bigram", cell="gru")
