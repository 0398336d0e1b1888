"""Tests that need the stand-in in their own process. test_cuda_path.py starts it."""

import ctypes
from contextlib import contextmanager
from itertools import pairwise

import pytest
import torch

from models.architectures import FROM_SCRATCH
from models.decoding import decode
from models.device.faults import KernelError, raise_if_gpu_fault
from models.device.gpu import GpuError
from models.device.hardware import ATTENTION_KERNELS
from models.settings import Decoding
from models.training.checkpoint import restore_checkpoint, save_checkpoint
from models.training.trainer import Trainer
from tests.gpu.stand_in import DEVICE_SIDE_ASSERT, ECC_ERROR
from tests.helpers import REGIONS, make_store, small
from tests.pretrained.plain import new_trainer
from tests.tiny_models import tiny_model, tiny_store

LIBRARY = ctypes.CDLL("libcuda.so.1")
LAUNCHES, WAITS = (ctypes.c_long.in_dll(LIBRARY, f"stand_in_{n}") for n in ("launches", "waits"))
ERROR = ctypes.c_int.in_dll(LIBRARY, "stand_in_error")
CAPTIONS = [["a dog runs"], ["a cat naps on a mat"], ["two birds"], ["a dog naps by two cats"]]
GB = 2**30


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores") / "store"
    return make_store(folder, REGIONS, train=CAPTIONS * 3, val=CAPTIONS, test=CAPTIONS)


def trainer_on(device, store, **changes):
    if changes.get("architecture") == "transformer":
        changes["residual_dropout"] = 0  # The devices draw different numbers.
    parameters = small(**{"batch_size": 6, "min_token_count": 1} | changes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("models.training.trainer.default_device", lambda: torch.device(device))
        return Trainer(store, parameters, max_length=6)


@contextmanager
def counting(counter):
    counts, before = [], counter.value
    yield counts
    counts.append(counter.value - before)


@contextmanager
def failing_with(code):
    ERROR.value = code
    try:
        yield
    finally:
        ERROR.value = 0


def trained(epoch):
    epoch.train()
    return epoch


def waits_in_an_epoch(trainer):
    """It pauses after every step, and reads the loss at the end."""
    with counting(WAITS) as waits:
        epoch = trainer.likelihood_epoch(1)
        while not epoch.is_complete:
            epoch.train(1)
        epoch.train_loss()
    return waits[0]


@pytest.mark.parametrize(
    ("architecture", "cell"),
    [
        (name, cell)
        for name, kind in FROM_SCRATCH.items()
        for cell in ["lstm", "gru", "rnn"][: 1 if "cell" in kind.unused_parameters else 3]
    ],
)
def test_each_architecture_learns_as_on_the_cpu(store, architecture, cell):
    choices = {"architecture": architecture, "cell": cell, "layers": 2}
    cpu, gpu = (trainer_on(device, store, **choices) for device in ("cpu", "cuda"))
    with counting(LAUNCHES) as launches:
        on_gpu, on_cpu = (trained(each.likelihood_epoch(1)).train_loss() for each in (gpu, cpu))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-4)
    assert launches[0] > 20
    assert gpu.validation.loss() == pytest.approx(cpu.validation.loss(), rel=1e-4)


@pytest.mark.parametrize(
    "choices",
    [
        *({"architecture": architecture} for architecture in FROM_SCRATCH),
        {"optimizer": "sgd", "gradient_clip": 1, "embeddings": "tied", "cell": "gru"},
        {"embedding_dropout": 0.1, "label_smoothing": 0.1, "feature_norm": "centred_l2"},
    ],
    ids=str,
)
def test_a_training_step_never_waits(store, choices):
    one_step, three_steps = (trainer_on("cuda", store, batch_size=n, **choices) for n in (12, 4))
    one_step.likelihood_epoch(1).train()  # This takes the features to the GPU.
    assert waits_in_an_epoch(three_steps) == waits_in_an_epoch(one_step) > 0


def test_a_pause_keeps_the_gpus_random_numbers(store):
    trainer = trainer_on("cuda", store, output_dropout=0.5)
    states = []
    for pauses in (False, True):
        epoch = trainer.likelihood_epoch(1)
        epoch.train(1)
        if pauses:
            torch.manual_seed(7)
        epoch.train()
        states.append(torch.cuda.get_rng_state())
    assert torch.equal(*states)


@pytest.mark.parametrize(
    "choices", [{}, {"temperature": 0.7}, {"beam_width": 3, "length_penalty": 1}], ids=str
)
@pytest.mark.parametrize("architecture", ["merge", "attention", "transformer"])
def test_decoding_gives_the_cpus_captions_and_waits_once_a_step(store, choices, architecture):
    cpu, gpu = (trainer_on(device, store, architecture=architecture) for device in ("cpu", "cuda"))
    for number in range(8):
        cpu.likelihood_epoch(number).train()
    gpu.network.load_state_dict(cpu.network.state_dict())
    steps, logits = [], gpu.network.logits
    gpu.network.logits = lambda *arguments: steps.append(WAITS.value) or logits(*arguments)
    how = Decoding(max_length=8, **choices)
    on_gpu, on_cpu = (decode(t.network, store.features, how, grid=store.grid) for t in (gpu, cpu))
    assert on_gpu == on_cpu
    waits = [after - before for before, after in pairwise(steps)]
    assert len(waits) > 2
    assert set(waits) == {1}


@pytest.mark.parametrize("architecture", ["merge", "attention", "transformer"])
def test_a_self_critical_epoch_and_a_beam_go_as_on_the_cpu(store, architecture):
    choices = {"architecture": architecture, "self_critical_epochs": 1}
    cpu, gpu = (trainer_on(device, store, **choices) for device in ("cpu", "cuda"))
    on_gpu, on_cpu = (trained(each.self_critical_epoch(1)).reward for each in (gpu, cpu))
    assert on_gpu == pytest.approx(on_cpu)
    assert gpu.validation.loss() == pytest.approx(cpu.validation.loss(), rel=1e-4)
    how = Decoding(beam_width=2, max_length=4, no_repeat_ngram=2)
    assert gpu.validation.caption(how) == cpu.validation.caption(how)


def test_a_pretrained_model_learns_in_bfloat16_with_fused_attention(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    values = {"max_length": 1, "batch_size": 48, "learning_rate": 0.01, "self_critical_epochs": 1}
    with monkeypatch.context() as patch:  # The stand-in has no convolutions, to encode photos.
        patch.setattr(torch.cuda, "is_available", lambda: False)
        store = tiny_store(tmp_path / "store", tiny_model(tmp_path / "model", "idefics3"))
        cpu = new_trainer(store, **values)
        before = cpu.validation.loss()
        trained(cpu.likelihood_epoch(1))
    monkeypatch.setattr("models.architectures.pretrained.ATTENTION_KERNELS", ATTENTION_KERNELS[:-1])
    gpu = new_trainer(store, precision="bfloat16", **values)
    trained(gpu.likelihood_epoch(1))
    assert gpu.network.device.type == "cuda"
    assert 2 * gpu.network.frozen_bytes == cpu.network.frozen_bytes
    assert before - gpu.validation.loss() == pytest.approx(before - cpu.validation.loss(), rel=0.1)
    assert list(map(len, gpu.validation.caption(Decoding(beam_width=2, max_length=1)))) == [1] * 4
    trained(gpu.self_critical_epoch(2))
    assert gpu.validation.loss() < before


def test_a_checkpoint_moves_between_the_gpu_and_the_cpu(store, tmp_path):
    unbroken, file = trainer_on("cpu", store), tmp_path / "checkpoint"
    for device in ("cuda", "cpu", "cuda"):
        trainer = trainer_on(device, store)
        if file.exists():
            restore_checkpoint(trainer, file)
        moved, expected = trainer.run_epoch(), unbroken.run_epoch()
        assert moved.epoch == expected.epoch
        assert moved.val_loss == pytest.approx(expected.val_loss, rel=1e-4)
        save_checkpoint(trainer, file)


def test_a_cuda_error_is_not_taken_for_a_damaged_checkpoint(store, tmp_path):
    trainer = trainer_on("cuda", store)
    trainer.run_epoch()
    save_checkpoint(trainer, tmp_path / "checkpoint")
    with failing_with(ECC_ERROR), pytest.raises(RuntimeError, match="ECC error"):
        restore_checkpoint(trainer, tmp_path / "checkpoint")


@pytest.mark.parametrize(("code", "words"), [(ECC_ERROR, "ECC"), (DEVICE_SIDE_ASSERT, "assert")])
def test_a_cuda_error_alone_does_not_count_against_the_gpu(store, code, words):
    trainer = trainer_on("cuda", store)
    with failing_with(code), pytest.raises(RuntimeError) as raised:
        trainer.likelihood_epoch(1).train()
    with pytest.raises(KernelError, match=words):
        raise_if_gpu_fault(raised.value, share=1)


def test_running_out_of_memory_is_a_trials_fault_only_beyond_its_share():
    """Others hold all but 2 of the GPU's 40 GB."""
    with pytest.raises(torch.OutOfMemoryError) as raised:
        torch.empty(12 * GB, dtype=torch.uint8, device="cuda")
    with pytest.raises(GpuError, match="Other processes have taken its memory"):
        raise_if_gpu_fault(raised.value, share=0.5)
    raise_if_gpu_fault(raised.value, share=0.25)
