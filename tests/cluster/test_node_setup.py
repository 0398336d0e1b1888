"""The setup commands of the cluster files, on nodes that have other Pythons than the pinned one.

The hosts reach no index. So the pin is moved to the tests' own Python, which uv then finds and need
not download, and the project has one small dependency.
"""

import platform
import re
import shlex
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.cluster.hosts import HOME, SYSTEM_PATH
from tests.helpers import ROOT

PINNED = Path(sys.base_prefix, "bin")
OLDER = next(Path(sys.base_prefix).parent.glob("3.10*/bin"), None)  # as pyenv lays them out


def setup_commands(file):
    return YAML(typ="safe").load(ROOT / file)["setup_commands"]


def write_wheel(name, folder):
    """Pack an installed library up again."""
    library = metadata.distribution(name)
    stem = f"{name}-{library.version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file in library.files:
            script = f"{stem}.data/scripts/{file.name}"
            if file.suffix != ".pyc":
                wheel.write(file.locate(), script if file.parts[0] == ".." else file)


def test_both_files_set_a_node_up_alike():
    assert setup_commands("cluster.yaml") == setup_commands("docs/cluster-aws.yaml")


@pytest.mark.skipif(OLDER is None, reason="needs Python 3.10 beside the tests' own")
def test_a_node_with_python_3_10_and_an_old_venv_gets_the_pinned_python_once(network):
    node = network.add("head")
    (wheels := node.home / "wheels").mkdir()
    for name in ("uv", "six"):
        write_wheel(name, wheels)
    (folder := node.home / "captune").mkdir()
    (folder / "pyproject.toml").write_text('[project]\nname = "a"\ndependencies = ["six"]')
    (folder / "constraints.txt").write_text((ROOT / "constraints.txt").read_text())
    node.run(f"{OLDER}/python3 -m venv --without-pip captune/venv").succeeded()

    def set_up(version):
        command = re.sub(r"version=\S+", f"version={version}", setup_commands("cluster.yaml")[0])
        return node.run(
            f"PATH={OLDER}:{PINNED}:{SYSTEM_PATH}:{HOME}/captune/venv/bin PIP_NO_INDEX=1 "
            f"PIP_FIND_LINKS={HOME}/wheels UV_OFFLINE=1 bash -c {shlex.quote(command)}"
        )

    set_up(version := platform.python_version()).succeeded()
    ask = "captune/venv/bin/python -c 'import platform, six; print(platform.python_version())'"
    assert node.run(ask).succeeded().out.strip() == version
    (folder / "venv" / "installed-by-hand").touch()
    set_up(version).succeeded()
    assert (folder / "venv" / "installed-by-hand").exists()

    # A pin that differs only in its patch is not met by this venv, nor by any Python here.
    other_patch = f"{version.rpartition('.')[0]}.0"
    result = set_up(other_patch)
    assert result.status != 0
    assert other_patch in result.err
    assert node.run(ask).succeeded().out.strip() == version
