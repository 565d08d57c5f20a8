"""Settings, which objects are served, and which Machines are theirs."""

import pytest
from pydantic import ValidationError

from scalebridge.backend import (
    InstanceState,
    NodeRef,
    NotFound,
    Options,
    Rejected,
    SettingsError,
    Unavailable,
    UnreadableGroup,
)
from scalebridge_clusterapi import ClusterApiSettings
from tests.clusterapi.crds import OPENSHIFT, V1BETA1, V1BETA2
from tests.clusterapi.link import Link, grow, remove
from tests.clusterapi.memory import MemoryApi
from tests.clusterapi.standin import POOL, SET, provider_id

A, B = "a-0001", "a-0002"
BOUND = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-{}-size".format


def served(backend):
    return sorted(each.name for each in backend.list_groups())


def warned(backend, text):
    return any(text in each for each in backend.context.warnings)


def test_annotated_objects_are_served_under_their_in_tree_ids(make, link):
    make(size=1)
    make(V1BETA2, SET, "b", bounds=(1, 3))
    make(V1BETA2, POOL, "c")
    make(name="plain", bounds=())
    make(name="off", bounds=(0, 0))
    groups = {g.name: (g.min_size, g.max_size, g.target) for g in link.backend().list_groups()}
    assert groups == {
        "MachineDeployment/test/a": (0, 10, 1),
        "MachineSet/test/b": (1, 3, 0),
        "MachinePool/test/c": (0, 10, 0),
    }


@pytest.mark.parametrize(
    "name",
    [
        "MachineSet/test/a-r1",
        "MachineDeployment/test/none",
        "MachineDeployment/test/..",
        "MachineDeployment/test/a?watch=1",
        "Secret/test/a",
        "a",
    ],
)
def test_what_is_not_served_is_not_found(start, link, name):
    _, backend = start()
    with pytest.raises(NotFound):
        backend.read_group(name)
    assert not [path for path in link.reads if ".." in path or "?" in path or "secret" in path]


@pytest.mark.parametrize(
    ("discovery", "names"),
    [
        (["clusterapi:namespace=one,clusterName=shop"], "ab"),
        (["clusterapi:namespace=one,clusterName=shop,pool=b"], "b"),
        (["clusterapi:pool=a", " clusterapi: pool = b ,"], "ab"),
        (["clusterapi:namespace=two"], "d"),
        (["clusterapi:clusterName=blog", "clusterapi:namespace=two,clusterName=shop"], "cd"),
    ],
)
def test_discovery_has_the_in_tree_syntax(make, link, discovery, names):
    for name, namespace, cluster in zip(
        "abcd", ["one"] * 3 + ["two"], ["shop", "shop", "blog", "shop"], strict=True
    ):
        make(name=name, namespace=namespace, cluster=cluster)
    assert "".join(each[-1] for each in served(link.backend(discovery=discovery))) == names


@pytest.mark.parametrize("discovery", [[], ["clusterapi:clusterName=shop"]])
def test_the_groups_of_several_clusters_are_not_served_by_accident(make, link, discovery):
    make(name="a", namespace="one")
    make(name="b", namespace="two")
    with pytest.raises(Rejected, match=r"several clusters \(one/shop, two/shop\)"):
        link.backend(discovery=discovery).list_groups()


def test_named_namespaces_need_no_right_elsewhere(start, link):
    _, backend = start(size=1)
    backend.list_groups()
    assert all("/namespaces/test/" in path for path in link.reads if "machine" in path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discovery": ["asg:tag=a"]}, "write each as one string"),
        ({"discovery": [{"clusterapi": "namespace=a"}]}, "write each as one string"),
        ({"discovery": ["clusterapi:shop"]}, "is not KEY=VALUE"),
        ({"discovery": ["clusterapi:clusterName="]}, "clusterName must be"),
        ({"discovery": ["clusterapi:namespace=../x"]}, "namespace must be"),
        ({"discovery": ["clusterapi:a=b,a=c"]}, "given twice"),
        ({"discovery": ["clusterapi:a!=b"]}, "not a valid key"),
        ({"api_group": "a/b"}, "api_group"),
        ({"api_version": "v1/../v2"}, "api_version"),
        ({"context": "a"}, "set that too"),
        ({"kubeconfig": "a", "in_cluster": True}, "only one"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValidationError, match=message):
        ClusterApiSettings(**settings)


def test_it_needs_some_cluster(link):
    with pytest.raises(SettingsError, match="add a top-level `kubernetes:`"):
        link.backend(given={"kubernetes": None})


def test_the_in_tree_variables_apply_under_the_settings(make, link, monkeypatch):
    make(V1BETA1, name="old")
    make(name="new")
    monkeypatch.setenv("CAPI_GROUP", V1BETA1.group)
    monkeypatch.setenv("CAPI_SCALE_ZERO_DEFAULT_ARCH", "arm64")
    (group,) = (backend := link.backend()).list_groups()
    assert (group.name[-3:], backend.describe(group).arch) == ("old", "arm64")
    assert served(link.backend(api_group=V1BETA2.group)) == ["MachineDeployment/test/new"]

    monkeypatch.setenv("CAPI_VERSION", "v1beta2")
    with pytest.raises(Rejected, match="has no v1beta2; set `api_version` to v1beta1"):
        link.backend().list_groups()
    monkeypatch.setenv("CAPI_SCALE_ZERO_DEFAULT_ARCH", "x86")
    with pytest.raises(SettingsError, match="CAPI_SCALE_ZERO_DEFAULT_ARCH is 'x86'"):
        link.backend()


def test_both_apis_are_served_side_by_side(make, link):
    groups = [make(size=1), make(V1BETA2, SET, "b", 1), make(OPENSHIFT, SET, "c", 1)]
    backend = link.backend()
    assert served(backend) == [each.id for each in groups]
    for each in groups:
        remove(backend, each, f"{each.name}-0001")
        assert (each.replicas(), each.mark in each.annotations()[f"{each.name}-0001"]) == (0, True)
    assert not warned(backend, "nothing to scale")
    assert served(link.backend(api_version="v1beta1")) == ["MachineSet/test/c"]


def test_a_name_that_both_apis_have_is_read_from_one(make, link):
    make(V1BETA2, SET, size=1)
    make(OPENSHIFT)
    (group,) = (backend := link.backend()).list_groups()
    assert group.target == backend.read_group(group.name).target == 1


def test_an_api_that_goes_missing_takes_no_group_with_it(make, link, api, clock):
    make()
    make(OPENSHIFT, name="b")
    before = served(backend := link.backend())
    del api.kinds[OPENSHIFT.group]
    clock.sleep(301)
    assert served(backend) == before


def test_openshifts_sets_are_of_one_cluster_whatever_their_labels(make, link):
    make(OPENSHIFT)
    make(OPENSHIFT, name="b").edit(metadata={"labels": {f"{OPENSHIFT.group}/cluster-name": None}})
    assert served(link.backend()) == ["MachineSet/test/a", "MachineSet/test/b"]


def test_on_openshift_its_own_cluster_means_its_api_and_another_cluster_api(make, link, api):
    api.serve("config.openshift.io", "v1", [])
    make(name="hosted")
    make(OPENSHIFT, name="own")
    assert served(link.backend()) == ["MachineSet/test/own"]
    separate = link.backend(in_cluster=True, given={"connect": lambda *_: link})
    assert served(separate) == ["MachineDeployment/test/hosted"]


def test_a_cluster_with_neither_api_or_no_group_says_so(make, link):
    with pytest.raises(Unavailable, match="set `kubeconfig`"):
        link.backend().list_groups()
    make(bounds=())
    assert served(backend := link.backend()) == []
    assert warned(backend, "nothing to scale")


def test_an_installation_without_pools_is_served(start, api):
    machines, backend = start()
    del api.objects["machinepools.cluster.x-k8s.io"]
    assert served(backend) == [machines.id]


def test_a_changed_kubeconfig_is_opened_and_a_broken_one_is_not(make, link, clock, tmp_path):
    class Connection(Link):
        closed = False

        def close(self):
            self.closed = True

    def connect(path, context):
        if path.read_text() == "broken":
            raise SettingsError("it is broken")
        opened.append(Connection(link.api, clock))
        return opened[-1]

    opened, path, machines = [], tmp_path / "kubeconfig", make()
    path.write_text("old")
    backend = link.backend(kubeconfig=path, given={"connect": connect})
    for text, count in (("old", 1), ("renewed", 2), ("broken", 2)):
        if text != path.read_text():
            path.write_text(text)
        assert (served(backend), len(opened)) == ([machines.id], count)
    assert opened[1].reads
    assert warned(backend, "the earlier kubeconfig stays in use")
    backend.close()
    assert all(each.closed for each in opened)


def test_machines_and_nodes_are_read_from_their_own_clusters(make, link, clock):
    workload = MemoryApi(clock)
    machines = make(size=2, workload=workload)
    context = {"kubernetes": workload, "connect": lambda *_: link}
    remove(link.backend(in_cluster=True, given=context), machines, B)
    machines.progress()
    assert [each["metadata"]["name"] for each in workload.list("/api/v1/nodes")] == [A]
    assert "/api/v1/nodes" not in link.reads


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ({BOUND("max"): "ten"}, "must be a whole number, not 'ten'"),
        ({BOUND("min"): "-1"}, "must be a whole number"),
        ({BOUND("min"): "11"}, "above its maximum"),
        ({BOUND("min"): "1", BOUND("max"): None}, "has a minimum, but no annotation"),
    ],
)
def test_bad_bounds_cost_only_their_group(make, link, annotations, message):
    make().edit(metadata={"annotations": annotations})
    make(name="b")
    bad, good = link.backend().list_groups()
    assert message in str(bad.error)
    assert good.max_size == 10


def test_a_malformed_machine_costs_only_its_group(make, link):
    make(size=1).edit_machine(A, spec={"providerID": 5})
    make(name="b", size=1)
    groups = {each.name[-1]: each for each in link.backend().list_groups()}
    assert isinstance(groups["a"], UnreadableGroup)
    assert f"Machine/test/{A} is malformed: spec.providerID" in str(groups["a"].error)
    assert groups["b"].target == 1


def test_options_come_from_annotations(start):
    options = {
        "scaledownunneededtime": "20M",
        "scaledownutilizationthreshold": "0.3",
        "scaledownunreadytime": "soon",
    }
    prefix = "machine.openshift.io/autoscaling-options-"
    machines, backend = start(OPENSHIFT, annotations={prefix + k: v for k, v in options.items()})
    expected = Options(scale_down_unneeded_time=1200, scale_down_utilization_threshold=0.3)
    assert backend.read_group(machines.id).options == expected
    assert warned(backend, f"annotation '{prefix}scaledownunreadytime' is ignored")


def test_a_set_has_the_machines_that_its_controller_counts(start):
    machines, backend = start(OPENSHIFT, size=3)
    machines.edit_machine(A, metadata={"ownerReferences": None})
    stranger = {"kind": SET, "uid": "another", "controller": True}
    machines.edit_machine(B, metadata={"ownerReferences": [stranger]})
    machines.edit_machine("a-0003", metadata={"labels": {"debugging": "true"}})
    unless = [{"key": "debugging", "operator": "DoesNotExist"}]
    machines.edit(spec={"selector": {"matchExpressions": unless}})
    assert [e.provider_id for e in backend.read_group(machines.id).instances] == [provider_id(A)]


@pytest.mark.parametrize("node_id", ["stand-in://region/a-0001", ""])
def test_a_machine_is_listed_as_its_node_spells_it(start, link, node_id):
    machines, backend = start(OPENSHIFT)
    machines.resize(1)
    machines.sync()
    machines.boot(join=False)
    machines.join(A, node_id)
    for _ in range(2):
        ((instance,),) = (each.instances for each in backend.list_groups())
        assert (instance.provider_id, instance.node_name) == (node_id, "" if node_id else A)
    assert link.reads.count("/api/v1/nodes") == (1 if node_id else 2)


def test_many_nodes_are_read_in_one_list(start, link):
    _, backend = start(OPENSHIFT, size=12)
    assert backend.list_groups()[0].target == 12
    assert link.reads.count("/api/v1/nodes") == 1


@pytest.mark.parametrize(
    ("dialect", "annotations"),
    [
        (OPENSHIFT, {"machine": f"test/{A}"}),
        (V1BETA2, {"machine": A, "cluster-namespace": "test"}),
    ],
)
def test_a_node_finds_its_group_by_its_machines_name(start, dialect, annotations):
    machines, backend = start(dialect, size=1)
    backend.list_groups()
    ours = {f"{dialect.group}/{key}": value for key, value in annotations.items()}
    assert backend.group_hint(NodeRef(annotations=ours)) == machines.id
    assert backend.group_hint(NodeRef(annotations={k: f"{v}x" for k, v in ours.items()})) is None


def test_pools_that_cannot_be_scaled_safely_are_left_out(make, link):
    bare = make(V1BETA2, POOL, "bare")
    bare.patch(f"{bare.infrastructure}/status", {"status": {"infrastructureMachineKind": None}})
    make(V1BETA2, POOL, "theirs", annotations={"cluster.x-k8s.io/replicas-managed-by": ""})
    assert served(backend := link.backend()) == []
    assert warned(backend, "bare is not served: its provider makes no Machines")
    assert warned(backend, "theirs is not served")


@pytest.mark.parametrize("kind", ["AWSMachinePool", "OCIMachinePool", "UnheardOfMachinePool"])
def test_a_pool_whose_provider_may_ignore_marks_only_grows(start, kind):
    template = {"spec": {"infrastructureRef": {"kind": kind}}}
    machines, backend = start(V1BETA2, POOL, size=2, template=template)
    assert backend.read_group(machines.id).min_size == 2
    assert warned(backend, "add the kind to `pools_honoring_marks`")
    with pytest.raises(Rejected, match="only grows"):
        remove(backend, machines, B)
    grow(backend, machines, 1)
    assert (machines.replicas(), machines.annotations()) == (3, {})


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("AzureMachinePool", {}), ("OurMachinePool", {"pools_honoring_marks": ["OurMachinePool"]})],
)
def test_a_pool_whose_provider_honours_marks_shrinks(make, link, kind, settings):
    machines = make(V1BETA2, POOL, size=2, template={"spec": {"infrastructureRef": {"kind": kind}}})
    remove(backend := link.backend(**settings), machines, B)
    assert (machines.replicas(), warned(backend, "only grows")) == (1, False)


def test_a_pools_instance_without_a_machine_counts_and_cannot_be_removed(start):
    machines, backend = start(V1BETA2, POOL, size=1)
    machines.edit(spec={"replicas": 2, "providerIDList": [provider_id(A), provider_id(B)]})
    assert (backend.read_group(machines.id).unfilled, machines.names()) == (0, [A])
    with pytest.raises(Rejected, match="has no Machine for"):
        remove(backend, machines, B)

    machines.resize(1)
    group = backend.read_group(machines.id)
    assert [e.state for e in group.instances] == [InstanceState.RUNNING, InstanceState.DELETING]
