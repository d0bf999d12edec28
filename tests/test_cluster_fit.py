"""Fits on a cluster of two processes agree with fits on local threads."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from test_fit_examples import assert_same, hazards, multi_state, survival, untidy

import polarhazard as ph


@pytest.fixture(scope="module")
def client():
    with ph.local_cluster(2) as client:
        yield client


@pytest.mark.parametrize(("make", "n"), [(untidy, 400), (multi_state, 250), (survival, 60_000)])
def test_the_default_fit(client, make, n, tmp_path):
    example = make(n)
    example.table.write_parquet(tmp_path / "rows.parquet")
    remote = ph.EventHistory(
        tmp_path / "rows.parquet", partition_rows=n // 3, client=client, **example.roles
    )
    assert_same(*(hazards(ph.fit(h, splits=2), example.table) for h in (remote, example.history())))


def test_lone_fits(client):
    example = survival()
    history, sieve = example.history(partition_rows=100), ph.Spline((2, 1, 0), 2)
    for fit in (ph.Cox().fit, ph.Aalen().fit, lambda h, client: ph.erm(h, sieve, client=client)):
        assert_same(*(hazards(fit(history, client=c), example.table) for c in (client, None)))


def test_an_error_on_a_worker_arrives_as_itself(client):
    with pytest.raises(ph.LimitError, match="directions"):
        ph.fit(survival().history(), dictionary=[ph.SingleIndex(net=1e-9)], client=client)


def test_a_worker_dies_in_the_middle_of_a_fit(client, tmp_path):
    @dataclass(frozen=True)
    class Fatal:
        """Cox's members, but the first worker to ask for them dies."""

        marker: Path

        def propose(self, training):
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return ph.Cox().propose(training)
            return os.kill(os.getpid(), signal.SIGKILL)

    example = untidy()
    history, marker = example.history(partition_rows=100), tmp_path / "died"
    others = [ph.Tensor(), ph.LogAdditive()]
    survivor = ph.fit(history, dictionary=[*others, Fatal(marker)], splits=2, client=client)
    assert marker.exists()
    local = ph.fit(history, dictionary=[*others, ph.Cox()], splits=2)
    assert_same(hazards(survivor, example.table), hazards(local, example.table))
