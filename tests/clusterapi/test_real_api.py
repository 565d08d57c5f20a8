"""The backend's cases again, on the real API server and with only the chart's rights.

By default the few that depend on how it treats a write. All, in a long run or with the real CRDs.
"""

import time

import pytest

from tests.clusterapi import test_removal, test_sizing, test_templates
from tests.clusterapi.conftest import SHAPES
from tests.clusterapi.crds import REAL_CRDS, V1BETA1
from tests.clusterapi.link import Link
from tests.support.chart import Rendering
from tests.support.process import require
from tests.support.runs import SLOW
from tests.support.waiting import FakeClock, eventually

ALL = bool(REAL_CRDS or SLOW)
USUAL = (
    "test_the_named_machines_go_and_are_not_replaced",
    "test_someone_elses_mark_is_set_aside_and_put_back",
    "test_a_machine_that_changed_before_its_mark_was_set_aside_is_read_again",
    "test_growth_does_not_overwrite_a_change_that_it_has_not_seen",
    "test_a_missing_right_to_delete_is_told",
    "test_the_infrastructure_template_gives_capacity_and_system",
)
# These need the API server's clock, or objects that a schema refuses.
IN_MEMORY_ONLY = (
    "test_an_overdue_machine_with_an_address_goes_unless_a_node_has_that",
    "test_a_reference_stays_out_of_the_path",
)
globals().update(
    (name, case)
    for module in (test_removal, test_sizing, test_templates)
    for name, case in vars(module).items()
    if name in USUAL or (ALL and name.startswith("test_") and name not in IN_MEMORY_ONLY)
)


@pytest.fixture(params=SHAPES if ALL else ["deployment", "openshift"])
def shape(request):
    return SHAPES[request.param]


@pytest.fixture(scope="session")
def chart_rules():
    require("helm")
    backends = [{"type": "clusterapi"}, {"type": "clusterapi", "api_group": V1BETA1.group}]
    rendering = Rendering({"config": {"backends": backends}})
    return rendering.one("ClusterRole", "scalebridge:kube-system")["rules"]


@pytest.fixture
def clock():
    """From now, as the API server stamps each Machine with its own time."""
    return FakeClock(time.time())


@pytest.fixture
def api(cluster):
    return cluster.api


@pytest.fixture
def link(cluster, chart_rules, clock, tmp_path):
    client = cluster.with_rules(chart_rules, tmp_path)
    attributes = {"group": V1BETA1.group, "resource": "machines", "verb": "list"}
    review = {"spec": {"resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    eventually(lambda: client.request("POST", path, body=review)["status"]["allowed"], 60)
    return Link(client, clock)
