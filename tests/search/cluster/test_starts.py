"""A private Ray within `uv run` and within a Ray job. tests/cluster has the joined ones."""

import json
import sys
from pathlib import Path

from search.cluster import submitted
from tests.helpers import UV_RUN, Command

# The limit on a file's size is for the day that Ray's zip again fills the disk.
THROUGH_UV = (
    "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (2**28, 2**28)); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)
TASK = """
import os, sys
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
import ray  # as a user's own module may, before captune has set anything
from search.cluster.session import local_ray
with local_ray(1, 0):
    assert ray.cluster_resources()["CPU"] == 1
    print(ray.get_runtime_context().runtime_env, ray.get(ray.remote(lambda: sys.prefix).remote()))
"""


def test_workers_use_the_drivers_python_and_nothing_is_uploaded(tmp_path):
    job = {"runtime_env": {"working_dir": "gcs://_ray_pkg_of_another_cluster.zip"}, "metadata": {}}
    arguments = ["-c", THROUGH_UV, *UV_RUN, "python", "-c", TASK]
    of_job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job), "RAY_OVERRIDE_RESOURCES": '{"CPU":7}'}
    with Command(*arguments, cwd=tmp_path, **of_job) as command:
        assert command.finish().succeeded().out.split() == ["{}", sys.prefix]


def test_a_run_with_no_out_is_not_left_in_a_jobs_upload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert submitted.lasting(default := Path("runs/a")) == default
    (upload := tmp_path / "working_dir_files" / "_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(upload)
    assert submitted.lasting(default) == Path.home() / "captune" / "runs" / "a"
