"""Runs a measurement on a fresh control plane."""

import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from .api import Api
from .progress import log
from .tasks import tasks

SCRIPT = Path(__file__).resolve().parents[1] / "control-plane"


def run_script(verb: str, folder: Path) -> None:
    """Blocks the event loop, which has no other work before or after a measurement."""
    if status := subprocess.run([SCRIPT, verb, folder], check=False, stdout=subprocess.DEVNULL).returncode:
        raise SystemExit(f"`control-plane {verb}` exited with {status}")


async def on_control_plane(measure: Callable[[Api, Path], Awaitable[None]]) -> None:
    """`measure` gets a client, and the folder of the kubeconfig. The folder is kept for the logs."""
    folder = Path(tempfile.mkdtemp(prefix="arena-"))
    log(f"logs are in {folder}")
    api = None
    try:
        run_script("up", folder)
        api = Api(folder / "kubeconfig")
        await measure(api, folder)
    finally:
        for task in list(tasks):
            task.cancel()
        if api:
            await api.http.close()
        run_script("down", folder)
