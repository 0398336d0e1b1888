import re

import pytest

from data.errors import InputError
from tests.helpers import space_from


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("parameters: {beam_size: [1, 3]}", "decoding.beam_width"),
        ("parameters: {num_beams: 3}", "decoding.beam_width"),
        ("parameters: {Max-Length: 30}", "decoding.max_length"),
        ("parameters: {trials: 3}", "trials, at the top level"),
        ("parameters: {bacth_size: 3}", "'batch_size'"),
        ("parameters: {lr: 3}", "'learning_rate'"),
        ("parameters: {}\nbeam_size: 3", "decoding.beam_width"),
        ("parameters: {}\ndecoding: {beam_size: 3}", "'beam_width'"),
        ("parameters: {}\nasha: {patience: 3}", "parameters.patience"),
        ("parameters: {batch_size: 1e-4}", "1e-4 is"),
        ("parameters: {optimizer: 1E-4}", "1E-4 is"),
        ("parameters: {learning_rate: '1e-4, 1e-3'}", "'1e-4, 1e-3'"),
        ("parameters: {learning_rate: -1e-4}", "-1e-4 is"),
        ("parameters: {architecture: My-Net}", "My-Net"),
    ],
)
def test_a_message_quotes_what_was_typed_and_points_to_what_was_meant(tmp_path, text, words):
    with pytest.raises(InputError) as refusal:
        space_from(tmp_path, text)
    assert words in str(refusal.value)


@pytest.mark.parametrize("entry", ["cell: [gru, lstm]", "learning_rate: {low: 1e-5, high: 1e-2}"])
def test_the_flag_that_fixes_a_choice_works(tmp_path, entry):
    with pytest.raises(InputError) as refusal:
        space_from(tmp_path, text := f"parameters:\n  {entry}").only_configuration()
    remedy = re.search(r"--set (\S+),", str(refusal.value))[1]
    assert space_from(tmp_path, text, remedy).parameters.count() == 1
