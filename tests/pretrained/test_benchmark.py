from benchmarks.pretrained import measure


def test_the_textbook_computes_our_loss(tiny):
    figures = measure(str(tiny().model), count=2, precision="float32", rounds=1)
    for captions in ("five_captions", "one_caption"):
        assert figures[captions]["gap_between_losses"] < 1e-3
