"""Whether an engine uses the resident service, what `doctor` says of it, and stopping it."""

import logging
from typing import Literal

from .._contracts.environment import Check
from .._contracts.policy import Policy
from .._contracts.settings import Settings
from .._scheduler.service import processes
from .._scheduler.service.client import NoService, ServiceClient

_log = logging.getLogger(__name__)

Sharing = bool | Literal["if_running", "even_with_ray"]


async def join_service(
    settings: Settings, policy: Policy, shared: Sharing, ray: str | None
) -> ServiceClient | None:
    """None leaves the engine to start workers of its own."""
    if not (shared and settings.idle_s):
        return None
    try:
        service = ServiceClient(settings, policy, ray)
        return service if await service.join(may_start=shared != "if_running") else None
    except (NoService, OSError) as error:
        _log.warning(
            "The service cannot be used, so this process starts its own workers: %s", error
        )
        return None


def describe_service(service: ServiceClient | None, settings: Settings) -> Check:
    status = service.status() if service else None
    if service and status:
        detail = (
            f"process {status.pid} on {service.address.path}; it exits in {status.exits_in_s:.0f} s"
        )
        detail += " from the end of its jobs" if status.jobs else " unless it gets a job"
    elif settings.idle_s:
        detail = "none in use; a command that judges a kernel starts one"
    else:
        detail = "none, since KERNELBENCH_IDLE_S is 0"
    found = {each.pid for each in processes.running(settings.cache_folder)}
    if others := sorted(found - {status and status.pid}):
        detail += f". Running for other settings or software: process {', '.join(map(str, others))}"
    return Check(name="service", ok=True, required=False, detail=detail)


def stop_services() -> list[int]:
    """End this user's services for this home, and cancel their jobs. Returns their process ids."""
    return processes.stop(Settings.read().cache_folder)
