"""The manual against the product."""

import re
import shlex

import pytest

from models.architectures import FROM_SCRATCH, parameters_of
from models.architectures.pretrained import Pretrained
from models.settings import Decoding
from search.cli.arguments import command_line
from search.space import Asha, Finalists, Plan
from tests.helpers import ROOT, space_from

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
SPACES = (ROOT / "docs" / "spaces.md").read_text()


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_key_of_a_space_has_an_entry_with_its_default():
    entries = dict(re.findall(r"^\| `([\w.]+)` \| `?([^|`]+)`?[^|]* \|", SPACES, re.MULTILINE))
    assert {
        "data",
        "limits.parameter_count",
        "limits.latency_ms",
        "start_with",
        "asha",
        "finalists",
    } <= set(entries)
    sections = {Plan: "", Asha: "asha.", Finalists: "finalists.", Decoding: ""}
    sections |= dict.fromkeys(map(parameters_of, FROM_SCRATCH), "")
    newer = parameters_of("attention"), parameters_of("transformer")
    for section, prefix in sections.items():
        for name, field in section.model_fields.items():
            if section in newer and name in ("layers", "feature_norm"):
                continue  # Their other defaults are in the text.
            default = "as " if name.endswith("embedding_size") else str(field.default) or "all"
            default = "auto" if name in ("trials", "max_length") else default.lower()
            assert entries[prefix + name] == default.removesuffix(".0"), name


def test_every_option_of_a_pretrained_model_has_an_entry_with_its_default():
    page = (ROOT / "docs" / "pretrained.md").read_text()
    entries = dict(re.findall(r"^\| `(\w+)` \| [`\"]?([^|`\"]+)", page, re.MULTILINE))
    for name, field in Pretrained.Options.model_fields.items():
        assert entries[name].strip() == str(field.default).removesuffix(".0")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_spaces_and_commands_are_valid(page, tmp_path):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (target := page.parent / (name or page.name)).exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
    for example in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        assert space_from(tmp_path, example).parameters.count()
    lines = text.replace("\\\n", "").replace("python -m search.run", "captune run")
    for command in re.findall(r"^captune ([^[>#\n]+)", lines, re.MULTILINE):
        if command.split()[0] not in ("check", "report", "stop"):
            assert command_line().parse_args(shlex.split(command)).command
