"""Training with products in bfloat16. These pass on any CPU, since torch can emulate it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from models.architectures import BUILT_IN, configure
from models.layers import softmax_layer
from models.layers.recurrent import Recurrent
from models.scoring.metrics import LOSS
from models.training.loop import Training
from tests.helpers import read_json, small, write_space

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
    training = Training(store, parameters)
    with ProductTypes() as products:
        loss = training.loss(next(training.captions.batches(20)))
        gradients = torch.autograd.grad(loss, list(training.network.parameters()))
    return loss, gradients, products.seen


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
@pytest.mark.parametrize("architecture", BUILT_IN)
def test_only_the_products_are_lowered(demo_store, monkeypatch, architecture, cell):
    monkeypatch.setattr(softmax_layer, "_MOST_LOGITS", 2000)  # several blocks
    parameters = small(architecture=architecture, cell=cell, layers=2, label_smoothing=0.1)
    assert compare_steps(demo_store, parameters) == {torch.bfloat16}


@pytest.mark.parametrize("architecture", BUILT_IN)
def test_on_the_gpus_path_the_recurrence_stays_in_float32(demo_store, monkeypatch, architecture):
    monkeypatch.setattr(Recurrent, "uses_torch_module", True)
    types = compare_steps(demo_store, small(architecture=architecture, embeddings="tied"))
    assert types == {torch.bfloat16, torch.float32}


@pytest.mark.parametrize("name", ["Sharp", "Bigram"])
def test_a_users_architecture_is_lowered_as_it_is(demo_store, name):
    parameters = configure({"architecture": f"tests.own_networks:{name}"})
    assert compare_steps(demo_store, parameters) == {torch.bfloat16}


def test_an_epoch_ends_near_float32s_and_is_validated_in_float32(demo_store):
    exact, lowered = (
        Training(demo_store, small(precision=precision), objective=LOSS)
        for precision in ("float32", "bfloat16")
    )
    assert lowered.run_epoch().val_loss == pytest.approx(exact.run_epoch().val_loss, rel=0.01)
    exact.network.load_state_dict(lowered.kept_weights)
    assert exact.validation.loss() == lowered.history[0].val_loss


@pytest.mark.parametrize("instructions", [{}, {"avx512_bf16": True}])
def test_a_cpu_without_the_instructions_is_said_to_be_slower(
    captune, tmp_path, monkeypatch, instructions
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    config = write_space(tmp_path, "parameters: {hidden_size: 8, max_epochs: 1, batch_size: 500}")
    train = ("train", config, "--out", tmp_path / "out")
    assert "slower" not in captune(*train).succeeded().err
    said = captune(*train, "--set", "parameters.precision=bfloat16").succeeded().err
    assert ("bfloat16 will be slower" in said) == (not instructions)
    about = read_json(tmp_path / "out" / "model" / "model.json")
    assert about["parameters"]["precision"] == "bfloat16"
