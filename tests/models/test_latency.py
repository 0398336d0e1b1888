import pytest
import torch

from data.store.encoder import Encoder
from models.architectures import FROM_SCRATCH, configure, spec_for
from models.decoding import decode
from models.settings import Decoding
from models.training import timing
from tests.helpers import TILES

ENCODER = Encoder(name=None, feature_size=8, grid=TILES)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("architecture", [*FROM_SCRATCH, "tests.custom_networks:Dawdling"])
def test_what_is_timed_is_one_caption_of_full_length(architecture, width, monkeypatch):
    written = []
    monkeypatch.setattr(timing, "decode", lambda *a, **k: written.append(decode(*a, **k)))
    sizes = {"hidden_size": 8} if architecture in FROM_SCRATCH else {}
    chosen = configure({"architecture": architecture, **sizes})
    torch.set_num_threads(2)
    spec, state = spec_for(chosen, ENCODER, 9), torch.get_rng_state()
    assert timing.latency_ms(spec, Decoding(beam_width=width, max_length=4)) > 0
    assert {tuple(map(len, captions)) for captions in written} == {(4,)}
    assert (torch.get_num_threads(), torch.equal(torch.get_rng_state(), state)) == (2, True)
