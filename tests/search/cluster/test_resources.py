import pytest

from data.errors import InputError
from search.cluster.resources import Demand, Node, Resources, share_out
from search.record.versions import mismatch

GB = 2**30
PLAIN, TWO_GPUS = Node("plain", 8, 0), Node("gpu", 16, 2, 24 * GB)


@pytest.mark.parametrize(
    ("demand", "nodes", "expected"),
    [
        (Demand(40), [PLAIN], Resources(1, 0, 8)),
        (Demand(2), [PLAIN], Resources(4, 0, 2)),
        (Demand(40, cpus=3), [PLAIN, PLAIN], Resources(3, 0, 4)),
        (Demand(40, gpus=0.4), [TWO_GPUS], Resources(4, 0.4, 4)),
        (Demand(40, gpus=0), [TWO_GPUS], Resources(1, 0, 16)),
        # By default the model's size, the smallest GPU and the number of trials set the share.
        (Demand(40, GB // 4), [PLAIN, TWO_GPUS], Resources(2, 0.25, 8)),
        (Demand(40, 6 * GB), [TWO_GPUS], Resources(4, 0.5, 4)),
        (Demand(40, 6 * GB), [TWO_GPUS, Node("old", 8, 1, 11 * GB)], Resources(8, 1, 3)),
        (Demand(40, GB // 4, most_at_start=20), [TWO_GPUS] * 4, Resources(4, 0.5, 16)),
        (Demand(8, GB // 4, most_at_start=4), [TWO_GPUS] * 4, Resources(8, 1, 8)),
        (Demand(2, GB // 4), [TWO_GPUS], Resources(8, 1, 2)),
        (Demand(40, GB // 4), [Node("unknown memory", 4, 1)], Resources(4, 1, 1)),
    ],
)
def test_cores_and_gpus_are_shared_out(demand, nodes, expected):
    assert share_out(demand, nodes) == expected


def test_an_autoscaler_is_cued_for_a_node_that_it_can_start():
    head, startable = Node("head", 0, 0), Node("spot", 4, 1)
    assert share_out(Demand(40, gpus=0.5), [head], [startable]) == Resources(2, 0.5, 0, coming=2)


@pytest.mark.parametrize("asked", [{"cpus": 9}, {"gpus": 0.5}])
def test_a_request_that_no_node_can_meet_is_refused(asked):
    with pytest.raises(InputError, match=r"-per-trial .* plain \(8 cores"):
        share_out(Demand(4, **asked), [PLAIN, PLAIN])


def test_a_build_tag_is_no_mismatch_but_a_missing_library_is():
    assert mismatch("node", {"torch": "2.1+cu130"}, {"torch": "2.1"}) is None
    assert "ray missing there, 2.61 here" in mismatch("node", {}, {"ray": "2.61"})


def test_an_exclusive_gpu_is_never_shared():
    nodes = [TWO_GPUS, Node("shy", 16, 2, 24 * GB, has_exclusive_gpu=True)]
    assert share_out(Demand(40, GB // 4), nodes) == Resources(8, 1, 4)
    with pytest.raises(InputError, match="shy has a GPU in exclusive-process mode"):
        share_out(Demand(40, GB // 4, gpus=0.5), nodes)
