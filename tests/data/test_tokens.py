import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.tokens import detokenize, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (
            'A red-roofed tram, marked "No. 7", isn\'t_stopping!',
            "a red roofed tram marked no 7 isn t stopping",
        ),
        ("CAFE\u0301 café", "café café"),
        ("Большая собака", "большая собака"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("كَلْب يجري", "كَلْب يجري"),
        ("강아지가 달린다", "강아지가 달린다"),
        ("一只狗在跑。", "一 只 狗 在 跑"),
        ("犬がボールを12個", "犬 が ボ ー ル を 12 個"),
        ("T恤shirt", "t 恤 shirt"),
        ("สุนัขวิ่ง", "สุ นั ข วิ่ ง"),
        ("a dog \u2764\ufe0f\u2028runs", "a dog runs"),
        (" ... ", ""),
    ],
)
def test_words_in_any_script(text, tokens):
    assert tokenize(text) == tokens.split()


def test_scripts_without_spaces_are_written_without_them():
    assert detokenize(tokenize("一只狗 and a cat")) == "一只狗 and a cat"


@given(st.text())
def test_a_written_caption_splits_into_the_words_it_was_made_from(text):
    tokens = tokenize(text)
    assert tokenize(detokenize(tokens)) == tokens
