import inspect

import pytest

from monitor.stream.membership import group
from monitor.stream.membership.group import share


@pytest.mark.parametrize("shard_count", [1, 8, 50])
def test_shards_are_shared_evenly(shard_count):
    for count in range(1, 12):
        shares = share(shard_count, [f"worker-{n}" for n in range(count)]).values()
        assert sorted(shard for shards in shares for shard in shards) == list(range(shard_count))
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_most_shards_stay_when_a_worker_joins():
    members = [f"worker-{n}" for n in range(9)]
    before, after = share(64, members[:-1]), share(64, members)
    assert sum(len(set(before[member]) & set(after[member])) for member in before) >= 48


@pytest.mark.parametrize("ours", [group.App, group._Thread, group._Consumer, group._Boot])
def test_the_names_that_are_overridden_still_exist_in_faust(ours):
    (theirs,) = ours.__bases__
    for name, method in vars(ours).items():
        if inspect.isfunction(method) and name not in ("__init__", "rejoin", "_stay_in_group"):
            assert list(inspect.signature(getattr(theirs, name)).parameters) == list(
                inspect.signature(method).parameters
            )
