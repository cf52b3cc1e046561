#!/usr/bin/env python3
"""Prints a seeded cluster of 30 pods a node, as `kubectl get nodes,pods -A -o json` or `-o yaml` would."""

import argparse
import json
import random
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

Object = dict[str, Any]

PODS_A_NODE = 30
CREATED = "2026-06-01T08:00:00Z"


def conditions(*kinds: str) -> list[Object]:
    return [{"lastProbeTime": None, "lastTransitionTime": CREATED, "status": "True", "type": kind} for kind in kinds]


def node(name: str, zone: str) -> Object:
    size = {"cpu": "15890m", "ephemeral-storage": "95491281146", "memory": "59600Mi", "pods": "110"}
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "m-16",
        "topology.kubernetes.io/zone": zone,
        "worker-type": "burst",
    }
    images = [{"names": [f"example.com/app-{at}@sha256:{at:064x}"], "sizeBytes": 10**8} for at in range(20)]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"creationTimestamp": CREATED, "labels": labels, "name": name, "uid": f"{name:0>36}"},
        "spec": {"providerID": f"example://{name}"},
        "status": {"allocatable": size, "capacity": size, "conditions": conditions("Ready"), "images": images},
    }


def pod(name: str, app: int, node_name: str) -> Object:
    shape = random.Random(app)
    cpu = 50 * shape.randrange(2, 17)
    requests = {"cpu": f"{cpu}m", "memory": f"{cpu * shape.randrange(1, 6)}Mi"}
    image = f"example.com/app-{app}:1.4.2"
    probe = {
        "failureThreshold": 3,
        "httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"},
        "periodSeconds": 10,
    }
    mounts = [{"mountPath": f"/etc/{volume}", "name": volume, "readOnly": True} for volume in ("settings", "token")]
    container = {
        "env": [{"name": f"SETTING_{at}", "value": f"value-{at}-of-app-{app}"} for at in range(10)],
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "livenessProbe": probe,
        "name": "app",
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "readinessProbe": probe,
        "resources": {"requests": requests},
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": mounts,
    }
    tolerations = [
        {"effect": "NoExecute", "key": f"node.kubernetes.io/{key}", "operator": "Exists", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    token = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
    ]
    owner = {
        "apiVersion": "apps/v1",
        "controller": True,
        "kind": "ReplicaSet",
        "name": f"app-{app}",
        "uid": f"{app:036}",
    }
    running = {
        "containerID": f"containerd://{name:0>64}",
        "image": image,
        "imageID": f"example.com/app-{app}@sha256:{app:064x}",
        "name": "app",
        "ready": True,
        "resources": {"requests": requests},
        "restartCount": 0,
        "state": {"running": {"startedAt": CREATED}},
        "volumeMounts": mounts,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "annotations": {"prometheus.io/port": "8080", "prometheus.io/scrape": "true"},
            "creationTimestamp": CREATED,
            "labels": {"app": f"app-{app}", "app.kubernetes.io/version": "1.4.2", "pod-template-hash": f"{app:010x}"},
            "name": name,
            "namespace": f"team-{app % 50}",
            "ownerReferences": [owner],
            "resourceVersion": "123456789",
            "uid": f"{name:0>36}",
        },
        "spec": {
            "containers": [container],
            "dnsPolicy": "ClusterFirst",
            "nodeName": node_name,
            "priority": 0,
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": tolerations,
            "volumes": [
                {"configMap": {"defaultMode": 420, "name": f"app-{app}"}, "name": "settings"},
                {"name": "token", "projected": {"defaultMode": 420, "sources": token}},
            ],
        },
        "status": {
            "conditions": conditions(
                "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
            ),
            "containerStatuses": [running],
            "phase": "Running",
            "qosClass": "Burstable",
            "startTime": CREATED,
        },
    }


def cluster(nodes: int) -> Iterator[Object]:
    dice = random.Random(1)
    yield from (node(f"node-{at}", "abcd"[at % 4]) for at in range(nodes))
    for at in range(nodes * PODS_A_NODE):
        app = dice.randrange(nodes // 2 + 1)
        yield pod(f"app-{app}-{at:06x}", app, f"node-{at % nodes}")


def wasteful(item: Object) -> Object:
    """Larger nodes of three types in two pools, and some workloads with each of the usual blockers."""
    metadata, spec = item["metadata"], item["spec"]
    if item["kind"] == "Node":
        at = int(metadata["name"].split("-")[1])
        cores, gib = [(24, 96), (32, 64), (48, 192)][at % 3]
        item["status"]["allocatable"].update(cpu=str(cores), memory=f"{gib}Gi")
        metadata["labels"].update({"node.kubernetes.io/instance-type": f"m-{cores}", "agentpool": "ab"[at % 5 == 0]})
        return item
    app = int(metadata["labels"]["app"].split("-")[1])
    own = {"labelSelector": {"matchLabels": {"app": f"app-{app}"}}, "topologyKey": "kubernetes.io/hostname"}
    zonal = own | {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
    if app % 100 == 1:
        metadata["annotations"]["karpenter.sh/do-not-disrupt"] = "true"
    elif app % 100 == 2:
        spec["volumes"].append({"emptyDir": {}, "name": "cache"})
    elif app % 100 == 3:
        spec["restartPolicy"] = "Never"
    elif app % 20 == 4:
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
    elif app % 10 == 5:
        spec["topologySpreadConstraints"] = [zonal]
    return item


def block(value: Any, indent: str) -> str:
    """YAML in block style, to follow a key's colon."""
    if isinstance(value, dict):
        return "".join(f"\n{indent}{key}:{block(inner, indent + '  ')}" for key, inner in value.items())
    if isinstance(value, list):
        return "".join(f"\n{indent[2:]}- {block(inner, indent).lstrip()}" for inner in value)
    return f" {json.dumps(value)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int)
    parser.add_argument("--yaml", action="store_true")
    parser.add_argument("--wasteful", action="store_true", help=wasteful.__doc__)
    args = parser.parse_args()
    items = map(wasteful, cluster(args.nodes)) if args.wasteful else cluster(args.nodes)
    if args.yaml:
        sys.stdout.write("apiVersion: v1\nitems:")
        sys.stdout.writelines(block([item], "  ") for item in items)
        sys.stdout.write("\nkind: List\n")
        return
    sys.stdout.write('{\n    "apiVersion": "v1",\n    "items": [')
    for at, item in enumerate(items):
        sys.stdout.write(("," if at else "") + "\n" + textwrap.indent(json.dumps(item, indent=4), " " * 8))
    sys.stdout.write('\n    ],\n    "kind": "List"\n}\n')


if __name__ == "__main__":
    main()
