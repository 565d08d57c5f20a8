"""The real process is stopped with writes open, started again, and given one more order."""

from functools import partial

import pytest

from tests.crash import matrix
from tests.crash.background import ONE_WORKER, marks_for
from tests.crash.clouds import Aws, Azure, Gce
from tests.crash.cluster_clouds import ClusterApi, CoreWeave, Simulated
from tests.crash.hetzner import Hetzner
from tests.crash.kapsule import Scaleway
from tests.crash.launch import terminate
from tests.crash.restart import run_cases
from tests.crash.restart_cases import AFTER_A_KILL, AFTER_SIGTERM

pytestmark = ONE_WORKER


def each_case(kind, cases, **options):
    run = partial(run_cases, kind=kind, cases=cases, **options)
    marks = marks_for(run, cluster=kind.needs_cluster)
    marks += [pytest.mark.slow] * (kind in (Hetzner, ClusterApi))
    return [pytest.param(name, marks=marks, id=f"{kind.name}-{name}") for name in cases]


RUNS = [
    *((kind, matrix.CASES | AFTER_A_KILL[kind.name]) for kind in (Azure, Aws, Gce, Scaleway)),
    (CoreWeave, matrix.CASES),
    (ClusterApi, matrix.CASES),
    (Hetzner, matrix.SERVER_CASES),
    *((Simulated, cases) for cases in matrix.SIMULATED_RUNS),
]


@pytest.mark.parametrize("case", [case for run in RUNS for case in each_case(*run)])
def test_a_kill_loses_no_machine_and_keeps_each_ok_once(outcome, case):
    outcome.result()[case].result()


@pytest.mark.parametrize("case", each_case(Aws, AFTER_SIGTERM, stop=terminate))
def test_a_clean_restart_loses_no_machine(outcome, case):
    outcome.result()[case].result()
