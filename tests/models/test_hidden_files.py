"""The hidden files that file browsers, Jupyter and git leave behind get nothing refused."""

import pytest

from data.errors import InputError
from data.io.model_folders import has_weights, weight_digests
from data.io.publishing import check_output
from models.plugins import edited_files
from search.record.folder import check_run_folder
from search.record.outputs import TRAINING


def test_a_folder_with_nothing_else_is_free_for_an_output(tmp_path):
    (tmp_path / ".DS_Store").touch()
    (tmp_path / ".gitkeep").touch()
    check_run_folder(tmp_path)
    check_output(tmp_path, TRAINING)
    (tmp_path / ".git").mkdir()
    with pytest.raises(InputError, match=r"\(\.git\)"):
        check_output(tmp_path, TRAINING)


def test_a_deleted_backup_is_no_edit_of_a_package():
    before = {"mine/net.py": "a", "mine/.ipynb_checkpoints/net-checkpoint.py": "a"}
    assert edited_files(before, {"mine/net.py": "a"}) == []
    assert edited_files(before, {"mine/net.py": "b"}) == ["mine/net.py"]


def test_a_twin_from_macos_is_no_file_of_weights(tmp_path):
    (tmp_path / "model.safetensors").write_text("weights")
    digests = weight_digests(tmp_path)
    (tmp_path / "._model.safetensors").write_text("attributes")
    assert has_weights(tmp_path, digests)
