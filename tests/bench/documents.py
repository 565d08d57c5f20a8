"""Nodes and VMs of the size that AKS and ARM give them, since parsing costs by the byte."""

import hashlib
import uuid

GPU_SIZE = "Standard_NC24ads_A100_v4"
_LONG_AGO = "2025-01-01T00:00:00Z"
_IMAGES = [
    {
        "names": [
            f"registry.test/team/service-{n}@sha256:{hashlib.sha256(bytes(n)).hexdigest()}",
            f"registry.test/team/service-{n}:v1.{n}.0",
        ],
        "sizeBytes": 40_000_000 + n,
    }
    for n in range(30)
]
_CONDITIONS = [
    {
        "type": name,
        "status": str(name == "Ready"),
        "lastHeartbeatTime": _LONG_AGO,
        "lastTransitionTime": _LONG_AGO,
        "reason": f"Kubelet{name}",
        "message": f"kubelet reports on {name}",
    }
    for name in ("MemoryPressure", "DiskPressure", "PIDPressure", "KernelDeadlock", "Ready")
]


def node_document(name, provider_id, pool, size, created=_LONG_AGO):
    """About 11 kB, with 28 labels."""
    aks = {
        "agentpool": pool,
        "cluster": "MC_Shop_EastUS",
        "consolidated-additional-properties": "6f1a9c52-0000-4000-8000-000000000000",
        "kubelet-identity-client-id": "0b7e41d3-0000-4000-8000-000000000000",
        "mode": "user",
        "network-policy": "cilium",
        "node-image-version": "AKSUbuntu-2204gen2containerd-202512.06.0",
        "nodepool-type": "VirtualMachineScaleSets",
        "os-sku": "Ubuntu",
        "role": "agent",
        "storageprofile": "managed",
        "storagetier": "Premium_LRS",
    }
    labels = {f"kubernetes.azure.com/{key}": value for key, value in aks.items()}
    labels |= {"agentpool": pool, "storageprofile": "managed", "storagetier": "Premium_LRS"}
    for key, value in {"arch": "amd64", "os": "linux"}.items():
        labels |= {f"kubernetes.io/{key}": value, f"beta.kubernetes.io/{key}": value}
    for key, value in {"region": "eastus", "zone": "0"}.items():
        labels[f"topology.kubernetes.io/{key}"] = value
        labels[f"failure-domain.beta.kubernetes.io/{key}"] = value
    labels |= {f"{where}.kubernetes.io/instance-type": size for where in ("node", "beta")}
    labels |= {"kubernetes.io/hostname": name, "topology.disk.csi.azure.com/zone": "", "team": "ml"}
    annotations = {
        "csi.volume.kubernetes.io/nodeid": f'{{"disk.csi.azure.com":"{name}"}}',
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    resources = {"cpu": "4", "memory": "16374584Ki", "ephemeral-storage": "128Gi", "pods": "110"}
    if size == GPU_SIZE:
        resources |= {"cpu": "24", "memory": "226763076Ki", "nvidia.com/gpu": "1"}
    owned = {"f:metadata": {"f:labels": {f"f:{key}": {} for key in labels}}}
    return {
        "metadata": {
            "name": name,
            "uid": str(uuid.uuid4()),
            "creationTimestamp": created,
            "labels": labels,
            "annotations": annotations,
            "managedFields": [{"manager": "kubelet", "fieldsType": "FieldsV1", "fieldsV1": owned}],
        },
        "spec": {"providerID": provider_id},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": _CONDITIONS,
            "addresses": [{"type": "Hostname", "address": name}],
            "images": _IMAGES,
        },
    }


def full_vm(document):
    """The stand-in's VM, with the 3 kB that ARM adds and scalebridge does not read."""
    properties, disk = document["properties"], f"{document['name']}_OsDisk_1"
    status = {"level": "Info", "displayStatus": "Provisioning succeeded", "time": _LONG_AGO}
    statuses = [{"code": "ProvisioningState/succeeded", **status}]
    extensions = [
        {"name": name, "type": f"Microsoft.Azure.Extensions.{name}", "statuses": statuses}
        for name in ("vmssCSE", "AKSLinuxBilling", "AKSLinuxExtension")
    ]
    if view := properties.get("instanceView"):
        view |= {"extensions": extensions, "disks": [{"name": disk, "statuses": statuses}]}
        view["vmAgent"] = {"statuses": statuses, "extensionHandlers": extensions}
    properties["storageProfile"] = {"osDisk": {"name": disk, "managedDisk": {"id": document["id"]}}}
    properties["networkProfile"] = {"networkInterfaces": [{"id": f"{document['id']}/nic"}]}
    resources = [{"id": f"{document['id']}/extensions/{each['name']}"} for each in extensions]
    return document | {"resources": resources}
