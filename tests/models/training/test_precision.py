"""Training with products in bfloat16. These pass on any CPU, since torch can emulate it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from models.architectures import FROM_SCRATCH, configure
from models.layers import softmax_layer
from models.layers.recurrent import Recurrent
from models.metrics.registry import LOSS
from models.training.epochs import backpropagate
from models.training.optimization import in_precision
from models.training.trainer import Trainer
from search.constraints.data_checks import warn_of_slow_precision
from tests.helpers import read_json, small, space_from, write_space

CELLS = ("lstm", "gru", "rnn")


class ProductTypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if operation.overloadpacket.__name__ in ("mm", "addmm", "addmm_"):
            self.seen.add(result.dtype)
        return result


def one_step(store, parameters):
    """The loss, the gradients, and the types in which matrices were multiplied."""
    trainer = Trainer(store, parameters)
    torch.manual_seed(0)  # The same dropout in both precisions.
    with ProductTypes() as products:
        loss = backpropagate(trainer.network, next(trainer.captions.batches(20)))
    return loss, [weight.grad for weight in trainer.network.parameters()], products.seen


def compare_steps(store, parameters):
    """Assert that bfloat16 gives nearly float32's step, and return the types of its products."""
    exact_loss, exact_gradients, exact_types = one_step(store, parameters)
    lowered = parameters.model_copy(update={"precision": "bfloat16"})
    loss, gradients, types = one_step(store, lowered)
    assert {loss.dtype, *(gradient.dtype for gradient in gradients)} == exact_types
    assert exact_types == {torch.float32}
    assert loss.item() == pytest.approx(exact_loss.item(), rel=1e-3)
    for gradient, exact in zip(gradients, exact_gradients, strict=True):
        assert (gradient - exact).norm() < 0.02 * exact.norm()
    return types


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("architecture", FROM_SCRATCH)
def test_only_the_products_are_lowered(grid_store, monkeypatch, architecture, cell):
    monkeypatch.setattr(softmax_layer, "_MOST_LOGITS", 2000)  # several blocks
    parameters = small(architecture=architecture, cell=cell, layers=2, label_smoothing=0.1)
    assert compare_steps(grid_store, parameters) == {torch.bfloat16}


@pytest.mark.parametrize("architecture", [name for name in FROM_SCRATCH if name != "transformer"])
def test_on_the_gpus_path_the_recurrence_stays_in_float32(grid_store, monkeypatch, architecture):
    monkeypatch.setattr(Recurrent, "uses_torch_module", True)
    types = compare_steps(grid_store, small(architecture=architecture, embeddings="tied"))
    assert types == {torch.bfloat16, torch.float32}


@pytest.mark.parametrize("name", ["Sharp", "Bigram"])
def test_a_custom_architecture_is_lowered_as_it_is(demo_store, name):
    parameters = configure({"architecture": f"tests.custom_networks:{name}"})
    assert compare_steps(demo_store, parameters) == {torch.bfloat16}


def test_an_epoch_ends_near_float32s_and_is_validated_in_float32(demo_store):
    exact, lowered = (
        Trainer(demo_store, small(precision=precision), objective=LOSS)
        for precision in ("float32", "bfloat16")
    )
    assert lowered.run_epoch().val_loss == pytest.approx(exact.run_epoch().val_loss, rel=0.01)
    exact.network.load_state_dict(lowered.best_weights)
    assert exact.validation.loss() == lowered.history[0].val_loss


@pytest.mark.parametrize(
    ("instructions", "precision", "is_slower"),
    [
        ({"avx2": True, "avx512_bf16": False}, "[float32, bfloat16]", True),
        ({"avx2": True, "avx512_bf16": False}, "float32", False),
        ({"avx512_bf16": True}, "bfloat16", False),
    ],
)
def test_the_warning_needs_both_bfloat16_and_a_cpu_without_it(
    tmp_path, monkeypatch, caplog, instructions, precision, is_slower
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    warn_of_slow_precision(space_from(tmp_path, f"parameters: {{precision: {precision}}}"), "cpu")
    assert ("bfloat16 will be slower" in caplog.text) == is_slower


def test_train_gives_that_warning_and_goes_on(captune, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    config = write_space(tmp_path, "parameters: {hidden_size: 8, max_epochs: 1, batch_size: 500}")
    flags = ("--out", tmp_path / "out", "--set", "parameters.precision=bfloat16")
    assert "bfloat16 will be slower" in captune("train", config, *flags).succeeded().err
    about = read_json(tmp_path / "out" / "model" / "model.json")
    assert about["parameters"]["precision"] == "bfloat16"


def test_bfloat16_steps_keep_from_cudnns_attention(demo_store):
    network = Trainer(demo_store, small(precision="bfloat16")).network
    with in_precision(network):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
