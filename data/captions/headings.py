"""The names that people give the fields of their records, as `letters` writes them."""

import re

# In each tuple, earlier is better.
IMAGES = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "image", "images", "img"),
    *("imgname", "imgpath", "photo", "picture", "file", "filepath", "path", "cocourl", "imageid"),
    *("imgid", "photoid", "imagekey", "name", "key", "id"),
)
IDS = ("cocoid", "imageid", "imgid", "photoid", "id", "key")
SPLITS = ("split", "subset", "set", "partition")
LANGUAGES = (
    *("captionlanguage", "captionlang", "language", "lang", "languagecode", "langcode", "langid"),
    *("locale", "lng"),
)
QUESTIONS = ("question", "questions", "instruction", "prompt", "query", "input", "user", "q")
TASKS = ("task", "tasktype", "type")

CAPTION = re.compile("(caption|comment|sentence|description|text|alttext|raw)s?")
ANSWER = re.compile("(response|answer|output|completion|assistant|conversation|message)s?")
PROMPT = re.compile("(prompt|instruction|question|user)s?")
# These hold captions in some files, and the name of a class or a word of an answer in most.
LABEL = re.compile(r".*(label|class|classe|category|categorie|object|answer|scene|name)s?")
METADATA = re.compile(
    r".*(question|query|tag|keyword|author|artist|photographer|creator|owner|annotator|credit"
    r"|licen[cs]e|copyright|date|timestamp|url|path|camera|location|address|type)s?"
    r"(?<!candidate)(?<!candidates)|date.*|time|(created|updated|taken)(at|on|by)?|city|country"
)


def letters(heading: object) -> str:
    """A heading as its lower-case letters alone, which is how headings are compared."""
    return "".join(filter(str.isalpha, str(heading).casefold()))


def names_captions(heading: str) -> bool:
    """Whether a heading is a usual one for captions, answers or prompts."""
    return any(kind.fullmatch(letters(heading)) for kind in (CAPTION, ANSWER, PROMPT))
