"""Plain transformers and peft, from pixels and with a row for each caption, to compare with."""

import torch
from peft import get_peft_model, set_peft_model_state_dict
from PIL import Image

from data.encoders.vision_language import load_pretrained
from models.architectures import configure
from models.training.trainer import Trainer

# What each of the processor's inputs holds at an answer's tokens.
_IN_AN_ANSWER = {"attention_mask": 1, "token_type_ids": 1, "mm_token_type_ids": 0}


def new_trainer(store, seed=0, max_length=8, **changes):
    values = {"architecture": "pretrained", "precision": "float32", "batch_size": 6} | changes
    return Trainer(store, configure(values), seed=seed, max_length=max_length)


def with_random_adapter(trainer, size=0.05, seed=0):
    """A new adapter adds nothing, and half of its gradients are zero."""
    generator = torch.Generator().manual_seed(seed)
    for weight in trainer.network.parameters():
        weight.detach().normal_(std=size, generator=generator)
    return trainer


class Plain:
    """Another copy of a trainer's base model, with the adapter as peft would load it."""

    def __init__(self, trainer, photos):
        self._store, self._photos, network = trainer.store, photos, trainer.network
        self._base, self._prompt = load_pretrained(self._store.manifest.encoder), network.prompt
        self.model = get_peft_model(self._base.model, network.lora_config).eval()
        report = set_peft_model_state_dict(self.model, network.adapter_state())
        assert not report.unexpected_keys
        assert not [name for name in report.missing_keys if "lora_" in name]
        self._tokenizer = self._base.processor.tokenizer
        self._end = self.model.generation_config.eos_token_id

    def loss(self, row, caption):
        """The summed cross-entropy of one caption, and its number of tokens."""
        inputs, answer = self._inputs(row), torch.tensor([self._answer(caption)])
        labels = torch.cat([torch.full_like(inputs["input_ids"], -100), answer], dim=1)
        for name in inputs.keys() & {"input_ids", *_IN_AN_ANSWER}:
            more = torch.full_like(answer, _IN_AN_ANSWER[name]) if name != "input_ids" else answer
            inputs[name] = torch.cat([inputs[name], more], dim=1)
        return self.model(**inputs, labels=labels).loss * answer.numel(), answer.numel()

    def generate(self, row, tokens, banned):
        """The model's ids of a greedy caption of at most that many tokens, without its end."""
        inputs = self._inputs(row)
        limits = {"min_new_tokens": 1, "max_new_tokens": tokens, "suppress_tokens": banned}
        ids = self.model.generate(**inputs, do_sample=False, **limits)[0].tolist()
        return [number for number in ids[inputs["input_ids"].shape[1] :] if number != self._end]

    def _inputs(self, row):
        name, _, _ = self._store.images()[row]
        with Image.open(self._photos / name) as photo:
            return dict(self._base.inputs(self._prompt, photo.convert("RGB")))

    def _answer(self, caption):
        """The tokens that the whole conversation has after the question, up to the first end."""
        processor = self._base.processor
        question, whole = "?\n", f"?\n{caption}{self._tokenizer.eos_token}"
        if processor.chat_template:
            turns = [
                {"role": role, "content": [{"type": "text", "text": text}]}
                for role, text in (("user", "?"), ("assistant", caption))
            ]
            question = processor.apply_chat_template(turns[:1], add_generation_prompt=True)
            whole = processor.apply_chat_template(turns)
        asked, answered = self._tokenizer([question, whole])["input_ids"]
        assert answered[: len(asked)] == asked
        return answered[len(asked) : answered.index(self._end, len(asked)) + 1]


def assert_same_loss_and_gradients(trainer, plain, captions, tolerance):
    """For the first training captions, which we take as one batch."""
    network, store = trainer.network.eval(), trainer.store
    batch = next(trainer.captions.batches(captions))
    (ours := network.loss(batch.features, batch.words, batch.targets)).backward()
    pairs = [(row, text) for row in store.rows("train") for text in store.images()[row][2]]
    theirs = tokens = 0
    for row, text in pairs[:captions]:
        loss, count = plain.loss(row, text)
        loss.backward()
        theirs, tokens = theirs + loss.item(), tokens + count
    assert len(batch.targets) == tokens
    assert abs(ours.item() - theirs) < tolerance / 10 * theirs
    gradients = {name: weight.grad for name, weight in plain.model.named_parameters()}
    weights = {weight.data_ptr(): weight for weight in network.parameters()}
    for name, tensor in network.adapter_state().items():
        expected = gradients[name.replace(".weight", ".default.weight")]
        assert (weights.pop(tensor.data_ptr()).grad - expected).norm() < tolerance * expected.norm()
    assert not weights
