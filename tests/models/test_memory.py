import pytest

from models.device import memory

VERSION_2 = {
    "job/memory.max": "900\n",
    "job/memory.stat": "anon 200\nfile 600\n",
    "job/step/memory.max": "max\n",
    "job/step/memory.stat": "anon 100\nfile 600\n",
}
VERSION_1 = {
    "memory/memory.limit_in_bytes": "900\n",
    "memory/memory.stat": "total_cache 600\ntotal_rss 200\n",
}


@pytest.mark.parametrize(
    ("own", "files"),
    [("0::/job/step\n", VERSION_2), ("4:memory:/docker/1f\n1:cpu:/\n0::/\n", VERSION_1)],
)
def test_a_limit_on_a_job_or_a_container_bounds_the_free_memory(tmp_path, monkeypatch, own, files):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.free_memory() > 10**6
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_memory() == 700
