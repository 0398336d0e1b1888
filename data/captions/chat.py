"""Finding a chat model's answer among its template, its thoughts and the prompt that it repeats."""

import re
from collections import Counter
from os.path import commonprefix

from data.errors import InputError

# The ways in which chat templates open the user's turn, and the model's.
_ASKS = re.compile(
    r"<\|im_start\|>\s*user|<\|start_header_id\|>user|<start_of_turn>\s*user|<\|user\|>|\[INST\]"
    r"|### ?(?:Instruction|Human|User):|\b(?:USER|HUMAN):|(?:^|>)[ \t]*+(?:User|Human|user):"
    r"|^[ \t]*user[ \t]*\r?$",
    re.MULTILINE,
)
_ANSWERS = re.compile(
    r"<\|im_start\|>\s*assistant|<\|start_header_id\|>assistant<\|end_header_id\|>|\[/INST\]"
    r"|<start_of_turn>\s*model|<\|assistant\|>|### ?(?:Response|Assistant):|ASSISTANT:"
)
# These are words too, so they count only after a user's turn.
_ANSWERS_IN_WORDS = re.compile(
    r"\b(?:Assistant|assistant|GPT|AI):|(?:^|(?<=[.?!]))(?:assistant|model)[ \t]*\r?$", re.MULTILINE
)

_THOUGHT = "think|thinking|thought|reasoning"
_THOUGHT_OPENS = re.compile(rf"\s*[<◁](?:{_THOUGHT})[>▷]", re.IGNORECASE)
_THOUGHT_ENDS = re.compile(
    rf"[<◁\[]/(?:{_THOUGHT})[>▷\]]|<\|channel\|>final<\|message\|>", re.IGNORECASE
)

_ORDER = (
    r"(?:(?:please|briefly|now),? )*(?:(?:describe|write|give|generate|provide|create|produce|say"
    r"|caption(?=:| (?:this|the|it|en)\b)|tell|explain|summari[sz]e|answer|respond|reply|keep|be"
    r"|do not|you are|look at"
    r"|décri(?:s|vez)|beschreiben?|describa|descrivi|descreva|opisz|опиши(?:те)?)\b|请|描述)"
)
_REQUEST = re.compile(rf"\s*(?:{_ORDER}|[^.!?\n]{{0,200}}[?\uff1f])", re.IGNORECASE)
_END = r".!?:\n。\uff1f\uff1a"
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n\s*|(?<=[。\uff1f\uff1a])")
_LABEL = r"(?:question|q|prompt|instruction|(?:short )?answer|a|caption|response|assistant|output):"
_ECHO = re.compile(
    rf"(?:\s*(?:{_LABEL}|{_ORDER}[^{_END}]{{0,200}}[{_END}]|[^{_END}]{{1,200}}[?\uff1f]))++\s*",
    re.IGNORECASE,
)


def answer_in(text: str, label: str) -> str:
    """The text less any chat template, with the turns before the answer, and less any thoughts."""
    answers = list(_ANSWERS.finditer(text))
    if not answers and (asks := _ASKS.search(text)):
        answers = list(_ANSWERS_IN_WORDS.finditer(text, asks.end()))
    if len(answers) > 1:
        raise InputError(
            f"{label} has a chat with several of the assistant's turns where one caption should "
            f"be: {text[:80]!r}. Keep only the answer that is the caption."
        )
    if answers:
        text = _ASKS.split(text[answers[0].end() :])[0]
    text = _THOUGHT_ENDS.split(text)[-1]
    # A model that was cut off while it thought has given no answer.
    return "" if _THOUGHT_OPENS.match(text) else text


def is_request(text: str) -> bool:
    """Whether a text begins as a prompt does, with an order or a question."""
    return _REQUEST.match(text) is not None


def without_echoes(captions: list[str], label: str) -> list[str]:
    """One file's captions, less the prompt that a model repeated before each.

    Refuses a prompt whose end cannot be told.
    """
    *sentences, rest = _SENTENCE_END.split(shared := _shared_opening(captions))
    if any(map(is_request, sentences)):
        captions = [caption.removeprefix(shared.removesuffix(rest)) for caption in captions]
    captions = _without_varied_echoes(captions)
    if len((shared := _shared_opening(captions)).split()) > 2 and is_request(shared):
        raise InputError(
            f"Every caption of {label} begins with {shared[:80]!r}, as if a model had repeated "
            "its prompt. Remove the prompt from each."
        )
    return captions


def _shared_opening(captions: list[str]) -> str:
    """What all the captions begin with, if they are enough for that to be no accident."""
    distinct = list(set(filter(None, captions)))
    return commonprefix(distinct) if len(distinct) > 2 else ""  # noqa: RUF071 (no paths)


def _without_varied_echoes(captions: list[str]) -> list[str]:
    """Remove prompts that not all captions share.

    A caption may begin with an order or a question of its own, so an opening counts as a prompt
    only if it recurs, and most of the captions have such a one.
    """
    # An even spread settles it for nearly every file, at a fraction of the cost.
    spread = captions[:: 1 + len(captions) // 200]
    if 4 * sum(1 for caption in spread if _ECHO.match(caption)) <= len(spread):
        return captions
    openings = [echo[0] if (echo := _ECHO.match(caption)) else "" for caption in captions]
    uses = Counter(o for o, caption in zip(openings, captions, strict=True) if o and o != caption)
    prompts = {opening for opening, count in uses.items() if count > 1}
    if 2 * sum(uses[prompt] for prompt in prompts) <= len(captions):
        return captions
    # A caption such as "Look at the goat." is matched with its prompt, which must go all the same.
    longest_first = sorted(prompts, key=len, reverse=True)
    return [
        caption.removeprefix(next(filter(caption.startswith, longest_first), ""))
        for caption in captions
    ]
