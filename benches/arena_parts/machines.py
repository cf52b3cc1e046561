"""What can be bought, and the least that a load can cost."""

from typing import NamedTuple

from scipy.optimize import linprog

MAX_NODES = 500
MAX_PODS = 110
POOL = {"clusterman.com/pool": "arena"}
ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
BOOT_S = 5  # from the order for a machine until the machine's node joins
NOT_READY_S = 2  # from then until the node takes pods


class Type(NamedTuple):
    cpu: int  # allocatable millicores
    memory: int  # allocatable MiB
    price: float  # USD an hour

    def allocatable(self) -> dict[str, str]:
        return {"cpu": f"{self.cpu}m", "memory": f"{self.memory}Mi", "pods": str(MAX_PODS)}


TYPES = {
    "c-4": Type(3920, 6800, 0.17),
    "c-16": Type(15890, 28400, 0.68),
    "m-4": Type(3920, 14600, 0.192),
    "m-16": Type(15890, 59600, 0.768),
    "r-4": Type(3920, 30500, 0.252),
    "r-16": Type(15890, 123000, 1.008),
}


def lower_bound(cpu: int, memory: int, daemon: tuple[int, int] = (0, 0)) -> float:
    """The price of the cheapest fractional fleet that holds these requests: no packing can cost less."""
    types = TYPES.values()
    room = [[daemon[i] - size[i] for size in types] for i in (0, 1)]
    price = linprog([size.price for size in types], room, [-cpu, -memory]).fun
    assert price is not None, "every type has room beside the daemon, so a fleet exists"
    return price
