"""Pods and Deployments of a usual size and form."""

from typing import Any

from .api import DEPLOYMENTS, Api, Object
from .machines import POOL


def pod_template(app: str, role: str, cpu: int, memory: int, **spec: Any) -> Object:
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    return {
        "metadata": {
            "labels": {"app": app, "role": role, "app.kubernetes.io/version": "1.4.2"},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
        },
        "spec": {
            "nodeSelector": POOL,
            "terminationGracePeriodSeconds": 0,
            **spec,
            "volumes": [{"name": "settings", "configMap": {"name": app}}],
            "containers": [
                {
                    "name": "app",
                    "image": f"example.com/{app}:1.4.2",
                    "ports": [{"containerPort": 8080}],
                    "env": [{"name": f"SETTING_{i}", "value": f"value-{i}-of-{app}"} for i in range(10)],
                    "volumeMounts": [{"name": "settings", "mountPath": "/etc/app"}],
                    "livenessProbe": probe,
                    "readinessProbe": probe,
                    "resources": {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}},
                }
            ],
        },
    }


async def deploy(api: Api, app: str, replicas: int, cpu: int, memory: int, **spec: Any) -> None:
    await api.call(
        "POST",
        DEPLOYMENTS,
        {
            "metadata": {"name": app},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": {"app": app}},
                "template": pod_template(app, "load", cpu, memory, **spec),
            },
        },
    )


async def resize(api: Api, app: str, replicas: int) -> None:
    await api.call("PATCH", f"{DEPLOYMENTS}/{app}", {"spec": {"replicas": replicas}})
