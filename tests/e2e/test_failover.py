import math
import time
from datetime import UTC, datetime

import pytest

from tests.azure.rig import rig
from tests.azure.standin.arm import SETS
from tests.support.autoscaler import minor_version
from tests.support.release import IMAGE


def slowly(request, handle):
    """So that a poll which only the new leader's first call starts would come too late."""
    time.sleep(4)
    return handle(request)


@pytest.mark.skipif(bool(IMAGE), reason="a pod cannot reach the stand-in")
def test_a_standby_takes_over_in_mid_scale_up(
    cluster, deploy, autoscaler, autoscaler_program, tmp_path
):
    if minor_version(autoscaler_program) >= 36:
        pytest.skip("this autoscaler does not count machines that it did not order itself")
    with rig(tmp_path) as azure:  # with no cluster, so the machine never joins
        leader = deploy(azure.settings)
        ca = autoscaler(leader)
        standby = leader.standby()
        cluster.add_pods(1, {"cpu": "3"}, {"cloud": "azure"})
        ca.wait_for(lambda: leader.ordered(azure.group))
        ca.kill()
        leader.kill()
        azure.cloud.fail("GET", SETS, slowly, times=math.inf)

        # Both processes have one host name, so the second would take the lease for its own.
        lease = {"holderIdentity": "gone", "renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{leader.namespace}/leases"
        cluster.patch(f"{leases}/cluster-autoscaler", {"spec": lease})
        autoscaler(standby).wait_loops(5)
        assert (standby.client.target(azure.group), standby.ordered(azure.group)) == (1, 0)
