"""What a user's code does to the process changes no training."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

from models.metrics.registry import OBJECTIVES
from models.training.trainer import Trainer
from tests import user_code
from tests.helpers import small
from tests.user_code import tiny_store

write_module = user_code.write_module

CODE = """
import os, random, warnings, numpy, torch
from models.architectures import Merge
held = []
def meddle():
    {change}
{at_import}

class Net(Merge):
    def __init__(self, spec):
        super().__init__(spec)
        {in_init}

def length(captions, references, images):
    {in_call}
    return [len(caption) for caption in captions]
"""
EVERYTHING = (
    "torch.set_grad_enabled(False); torch.set_default_dtype(torch.float64); "
    "torch.set_float32_matmul_precision('medium'); torch.backends.cudnn.allow_tf32 = False; "
    "torch.set_default_device('meta'); torch.set_num_threads(2); os.chdir('/'); "
    "torch.autocast('cpu').__enter__(); numpy.seterr(all='raise'); warnings.simplefilter('error')"
)
INFERENCE = "held.append(torch.inference_mode()); held[-1].__enter__()"
SEEDS = "torch.manual_seed(9); numpy.random.seed(9); random.seed(9)"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny_store(tmp_path_factory.mktemp("state") / "store")


def process_state():
    return (
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()),
        (torch.get_default_device(), torch.get_num_threads(), torch.is_autocast_enabled("cpu")),
        (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32),
        (torch.backends.mkldnn.matmul.fp32_precision,),
        (Path.cwd(), np.geterr(), random.getstate()),
    )


@pytest.fixture
def losses(store, write_module):
    def losses(change="pass", where="at_import", seed=0):
        places = dict.fromkeys(("at_import", "in_init", "in_call"), "") | {where: "meddle()"}
        write_module("mine", CODE.format(change=change, **places))
        chosen = small(architecture="mine:Net", output_dropout=0.3, min_token_count=1)
        trainer = Trainer(store, chosen, seed=seed, objective=OBJECTIVES["mine:length"])
        return [trainer.run_epoch().val_loss for _ in range(2)]

    return losses


@pytest.mark.parametrize(
    ("change", "where"),
    [
        *((change, "at_import") for change in (EVERYTHING, INFERENCE, SEEDS)),
        *((change, "in_call") for change in (EVERYTHING, INFERENCE, SEEDS)),
        *((change, "in_init") for change in (EVERYTHING, INFERENCE)),
    ],
)
def test_a_training_and_the_process_are_as_without_it(losses, change, where):
    plain, before = losses(), process_state()
    assert losses(change, where) == plain
    assert process_state() == before


def test_a_seed_in_init_does_not_make_all_seeds_start_alike(store, losses):
    losses(SEEDS, "in_init")
    one, other = (Trainer(store, small(architecture="mine:Net"), seed=seed) for seed in (1, 2))
    assert not torch.equal(one.network.projection.weight, other.network.projection.weight)


def test_a_metric_keeps_the_settings_that_its_module_made(store, write_module, tmp_path):
    (tmp_path / "judge").mkdir()
    (tmp_path / "judge" / "gain").write_text("2")
    write_module(
        "mine",
        "import os, torch\nos.chdir('judge')\ntorch.set_grad_enabled(False)\n"
        "one = torch.ones(4, requires_grad=True)\n"
        "def two(*_):\n    with open('gain') as file:\n"
        "        return (one * int(file.read())).numpy()",
    )
    trainer = Trainer(store, small(), objective=OBJECTIVES["mine:two"])
    assert [trainer.run_epoch().objective for _ in range(2)] == [2, 2]
