"""Uses `ebbtide mcp` through the official client, which checks each result against its tool's schema.

Usage: mcp_client.py EBBTIDE KUBECONFIG CONFIG. The cluster has the permanent node `base`. The caller puts the pod
`tenant`, which has no controller, on the worker that this announces.
"""

import asyncio
import sys
from typing import Any, Literal

from mcp import Client, StdioServerParameters

READING = {"list_workers", "get_worker_details", "get_capacity", "plan", "savings", "explain"}
DESTRUCTIVE = {"drain_worker", "destroy_worker"}


def connect(mode: Literal["auto", "legacy"], *flags: str) -> Client:
    program, kubeconfig, config = sys.argv[1:]
    args = ["mcp", "--kubeconfig", kubeconfig, "--config", config, *flags]
    return Client(StdioServerParameters(command=program, args=args), mode=mode)


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.structured_content


async def refused(client: Client, tool: str, words: str, **arguments: Any) -> None:
    result = await client.call_tool(tool, arguments)
    assert result.is_error and words in str(result.content), result


async def only_reads(client: Client) -> None:
    assert {tool.name for tool in (await client.list_tools()).tools} == READING
    await refused(client, "provision_workers", "--allow-changes", count=1, ttl=1)
    await refused(client, "drain_worker", "--allow-changes", worker_id="base")
    await refused(client, "destroy_worker", "--allow-changes", worker_id="base")
    capacity = await call(client, "get_capacity")
    assert (capacity["permanent_workers"], capacity["free"]["cpu"]) == (1, 4), capacity
    assert capacity["pools"][0]["groups"][0]["can_provision"] == 4, capacity
    assert (await call(client, "plan"))["pools"][0]["keep"][0]["node"] == "base"
    savings = await call(client, "savings", by_label="team")
    assert (savings["now"]["nodes"], savings["spending"]["label"], savings["blockers"]) == (1, "team", []), savings
    assert (await call(client, "explain", node="base"))["reason"] == "permanent"


async def provisions(client: Client) -> str:
    tools = (await client.list_tools()).tools
    assert {tool.name for tool in tools} == READING | DESTRUCTIVE | {"provision_workers"}
    for tool in tools:
        assert tool.description and tool.output_schema and tool.annotations, tool
        assert tool.annotations.read_only_hint == (tool.name in READING), tool
        assert tool.annotations.destructive_hint == (tool.name in DESTRUCTIVE), tool
        if tool.name == "drain_worker":
            assert tool.input_schema["properties"]["grace_period"]["default"] == 300

    await refused(client, "provision_workers", "from 1 to 10", count=11, ttl=1)
    await refused(client, "provision_workers", "168h", count=1, ttl=169)
    await refused(client, "provision_workers", "hours above 0", count=1, ttl=-1)
    await refused(client, "provision_workers", "dryrun", count=1, ttl=1, dryrun=True)
    heard: list[str | None] = []

    async def hear(progress: float, total: float | None, message: str | None) -> None:
        heard.append(message)

    order = {"count": 1, "ttl": 4, "size": "small", "wait": True}
    result = await client.call_tool("provision_workers", order, progress_callback=hear)
    assert not result.is_error and result.structured_content and heard, result
    (worker,) = (await call(client, "list_workers", type_filter="burst"))["nodes"]
    assert [worker["name"]] == result.structured_content["nodes"], worker
    assert worker["reserved"] and worker["ttl"] == result.structured_content["ttl"], worker
    return str(worker["name"])


async def drains_and_destroys(client: Client, worker: str) -> None:
    while (await call(client, "get_worker_details", worker_id=worker))["status"] != "busy":
        await asyncio.sleep(0.5)
    await refused(client, "destroy_worker", "permanent", worker_id="base", force=True)
    await refused(client, "destroy_worker", "not drained", worker_id=worker)
    await refused(client, "drain_worker", "no controller", worker_id=worker)
    drained = await call(client, "drain_worker", worker_id=worker, force=True)
    assert drained["nodes"][0]["evicted"] == ["default/tenant"], drained
    assert (await call(client, "destroy_worker", worker_id=worker))["machine"] == worker


async def main() -> None:
    # One session opens with the older handshake, and one with whatever the client prefers.
    async with connect("legacy") as client:
        await only_reads(client)
    async with connect("auto", "--allow-changes") as client:
        worker = await provisions(client)
        print("provisioned", worker, flush=True)
        await drains_and_destroys(client, worker)


asyncio.run(main())
