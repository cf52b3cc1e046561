"""Sets up the cloud from which the autoscaler buys."""

from collections.abc import Sequence

from .api import Api
from .cluster_api import ClusterApi
from .karpenter import Karpenter
from .machines import BOOT_S, MAX_NODES, TYPES
from .tasks import spawn

Cloud = ClusterApi | Karpenter

SCALE_DOWN_AFTER = "10s"  # every autoscaler's wait before a removal


async def empty_cloud(api: Api, karpenter_source: str | None, zones: Sequence[str] = ()) -> Cloud:
    """A cloud with no machine yet, and one node outside the cloud that takes no pod."""
    cloud: Cloud
    if karpenter_source:
        cloud = Karpenter(api, karpenter_source, TYPES, zones, BOOT_S, SCALE_DOWN_AFTER)
    else:
        cloud = ClusterApi(api, TYPES, zones, MAX_NODES, BOOT_S)
    await cloud.install()
    await api.call(
        "POST",
        "/api/v1/nodes",
        {
            "metadata": {"name": "control-plane"},
            "spec": {"providerID": "other://control-plane"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        },
    )
    spawn(cloud.reconcile())
    return cloud
