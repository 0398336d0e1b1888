"""Tiny vision-language models with random weights, and their families' real processors."""

import csv
import itertools
import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from data.prepare import demo
from data.prepare.build import Request, prepare

FAMILIES = ("idefics3", "llava", "qwen2_vl", "paligemma")

_WORDS = sorted(
    {*demo.RADII, *demo.COLOURS, *demo.SHAPES, *demo.PLACES, *demo.BACKGROUNDS}
    | {"A", "a", "at", "the", "of", "on", "is", "There", "near", "background"}
    | {"Describe", "this", "photo", "in", "one", "short", "sentence"}
)
_SPLITS = ["train"] * 16 + ["val"] * 4 + ["test"] * 4
_SIZES = ((96, 96), (120, 80), (64, 112))

# Weights this large make the captions depend on the photo, and on each token's position.
_TEXT = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "initializer_range": 0.2,
}  # fmt: skip
_VISION = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2,
    "image_size": 24, "patch_size": 8,
}  # fmt: skip


def tiny_model(folder, family, seed=0, **text_settings):
    """Save a model of that family with its processor, and return the folder."""
    processor, kind, settings = _BUILDERS[family]()
    tokenizer = processor.tokenizer
    ids = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")
    }
    # As in many real models, some rows of the embeddings stand for no token.
    text = _TEXT | ids | {"vocab_size": len(tokenizer) + 3}
    settings["text_config"] = text | settings["text_config"] | text_settings
    torch.manual_seed(seed)
    model = transformers.AutoModelForImageTextToText.from_config(kind(**settings))
    with torch.no_grad():  # Left as they start, the tokens would be too faint to be noticed.
        language = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
        for weight in model.parameters():
            if weight not in language and weight.dim() > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
    model.generation_config = transformers.GenerationConfig(**ids)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def draw_photos(folder):
    """Draw 16, 4 and 4 photos of several shapes, with three captions each in captions.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = random.Random(0), [("image", "split", "caption")]
    parts = (demo.RADII, demo.COLOURS, demo.SHAPES, demo.PLACES, demo.BACKGROUNDS)
    kinds = rng.sample(list(itertools.product(*parts)), len(_SPLITS))
    for number, (kind, split) in enumerate(zip(kinds, _SPLITS, strict=True)):
        scene, name = demo._Scene(*kind), f"{number:02}.png"
        scene.draw(rng).resize(_SIZES[number % len(_SIZES)]).save(folder / name)
        rows += [(name, split, caption) for caption in scene.captions(demo._WORDINGS[:3])]
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


def tiny_store(out, model, **flags):
    """Prepare a store with the model in that folder. Its photos are in `photos`, beside it."""
    if not (photos := out.parent / "photos").exists():
        draw_photos(photos)
    return prepare(Request(photos / "captions.csv", out, encoder=str(model), **flags))


def _idefics3():
    names = ["<|im_start|>", "<|im_end|>", "<end_of_utterance>", "<fake_token_around_image>"]
    tokenizer = _byte_level(
        [*names, "<global-img>", "<image>"],
        bos_token=names[0],
        pad_token=names[1],
        eos_token=names[2],
    )
    images = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 96}, max_image_size={"longest_edge": 48}
    )
    turn = "{{ turn.role | capitalize }}:{{ '' if turn.content[0].type == 'image' else ' ' }}"
    template = "<|im_start|>" + _template(turn, "<image>", "<end_of_utterance>\n", "Assistant:")
    processor = transformers.Idefics3Processor(images, tokenizer, 9, chat_template=template)
    settings = {
        "text_config": {"model_type": "llama"},
        "vision_config": _VISION | {"image_size": 48},
        "scale_factor": 2,
        "image_token_id": processor.image_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    return processor, transformers.Idefics3Config, settings


def _llava(kind="Llava", **more):
    tokenizer = _sentence_pieces("<s>", "</s>", adds_bos=True)
    size = {"size": {"shortest_edge": 24}, "crop_size": {"height": 24, "width": 24}}
    images = getattr(transformers, f"{kind}ImageProcessor")(**size, **more)
    end = "{{ eos_token if turn.role == 'assistant' else ' ' }}"
    template = _template("{{ turn.role | upper }}: ", "<image>\n", end, "ASSISTANT:")
    processor = getattr(transformers, f"{kind}Processor")(
        images, tokenizer, 8, "default", template, num_additional_image_tokens=1
    )
    settings = more | {
        "text_config": {"model_type": "llama"},
        "vision_config": _VISION | {"model_type": "clip_vision_model"},
        "image_token_index": processor.image_token_id,
        "image_seq_length": 9,
    }
    return processor, getattr(transformers, f"{kind}Config"), settings


def _qwen(kind, vision, rope):
    marks = ["vision_start", "vision_end", "image_pad", "video_pad"]
    names = [f"<|{name}|>" for name in ("endoftext", "im_end", "im_start", *marks)]
    tokenizer = _byte_level(names, pad_token=names[0], eos_token=names[1])
    sizes = {"patch_size": 4, "size": {"shortest_edge": 64, "longest_edge": 25 * 25}}
    photo = "<|vision_start|><|image_pad|><|vision_end|>"
    template = _template(
        "<|im_start|>{{ turn.role }}\n", photo, "<|im_end|>\n", "<|im_start|>assistant\n"
    )
    processor = getattr(transformers, f"{kind}Processor")(
        transformers.Qwen2VLImageProcessor(**sizes),
        tokenizer,
        getattr(transformers, f"{kind}VideoProcessor")(),
        chat_template=template,
    )
    ids = tokenizer.convert_tokens_to_ids(names[3:])
    keys = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    positions = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    settings = dict(zip(keys, ids, strict=True)) | {
        "text_config": {"rope_parameters": positions} | rope,
        "vision_config": {"depth": 2, "num_heads": 2, "patch_size": 4} | vision,
    }
    return processor, getattr(transformers, f"{kind}Config"), settings


def _paligemma():
    tokenizer = _sentence_pieces("<bos>", "<eos>", adds_bos=False)
    images = transformers.SiglipImageProcessor(size={"height": 24, "width": 24}, image_seq_length=9)
    processor = transformers.PaliGemmaProcessor(images, tokenizer)
    settings = {
        "text_config": _GEMMA_2,
        "vision_config": _VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        "image_token_index": processor.image_token_id,
        "projection_dim": 32,
        "hidden_size": 32,
        "tie_word_embeddings": False,  # Tied and random, it would only repeat its last token.
    }
    return processor, transformers.PaliGemmaConfig, settings


_GEMMA_2 = {
    "model_type": "gemma2", "head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 72,
    "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0,
}  # fmt: skip
_QWEN3_VISION = {
    "hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 32,
    "num_position_embeddings": 16, "deepstack_visual_indexes": [0],
}  # fmt: skip
_BUILDERS = {
    "idefics3": _idefics3,
    "llava": _llava,
    "qwen2_vl": lambda: _qwen("Qwen2VL", {"embed_dim": 16, "hidden_size": 32}, {}),
    "paligemma": _paligemma,
    # These are refused: one always cuts tiles, and one feeds the photo to later layers too.
    "llava_next": lambda: _llava("LlavaNext", image_grid_pinpoints=[[48, 48]]),
    "qwen3_vl": lambda: _qwen("Qwen3VL", _QWEN3_VISION, {"head_dim": 8}),
}


def _template(start, photo, end, answer):
    """A chat template, from the texts around a turn, for a photo, and before the answer."""
    parts = f"{{% if part.type == 'image' %}}{photo}{{% else %}}{{{{ part.text }}}}{{% endif %}}"
    turns = f"{start}{{% for part in turn.content %}}{parts}{{% endfor %}}{end}"
    ending = f"{{% if add_generation_prompt %}}{answer}{{% endif %}}"
    return f"{{% for turn in messages %}}{turns}{{% endfor %}}{ending}"


def _byte_level(special, **roles):
    """A tokenizer like SmolVLM's and Qwen's."""
    tokenizer = _bpe(special, sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġ")
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def _sentence_pieces(bos, eos, adds_bos):
    """A tokenizer like Llama's, which adds a start token and a first space, or else Gemma's."""
    alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", *map(chr, range(33, 127))]
    tokenizer = _bpe(["<pad>", bos, eos, "<image>"], alphabet, "▁", byte_fallback=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(
        prepend_scheme="first" if adds_bos else "never"
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(f"{bos} $A", None, [(bos, 1)])
        steps.append(decoders.Strip(" ", left=1))
    tokenizer.decoder = decoders.Sequence(steps)
    roles = {"bos_token": bos, "eos_token": eos, "pad_token": "<pad>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def _bpe(special, alphabet, space, **options):
    """Each of the demo's words is one token after a space. Anything else is spelled out."""
    merges = sorted({(space + word[:n], word[n]) for word in _WORDS for n in range(len(word))})
    tokens = [*special, *alphabet, *map("".join, merges)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, **options))
    tokenizer.add_special_tokens(special)
    return tokenizer
