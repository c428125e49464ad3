"""What `environment` returns: the hardware, and what is installed."""

from .results import Model


class Check(Model):
    """One thing that the server uses, and how to get it if it is missing."""

    name: str
    ok: bool
    required: bool
    detail: str
    fix: str | None = None
    """What it is, whether it works, whether the server needs it, what was found, and the remedy."""


class Gpu(Model):
    name: str
    arch: str
    memory_bytes: int
    l2_bytes: int
    multiprocessors: int
    """Its model, architecture and sizes."""


class Device(Model):
    """A GPU, or where there is none a share of a CPU. It is set aside while it has a `fault`."""

    name: str
    model: str | None
    """Its name, and its model once its workers have started."""
    jobs: int
    fault: str | None
    """How many jobs it has, and why it is set aside, if it is."""


class Environment(Model):
    """The hardware and toolchains that kernels run with."""

    summary: str
    version: str
    """The machine in brief, and the server's version."""
    gpu: Gpu | None = None
    """Null without a GPU."""
    checks: list[Check]
    """The toolchains, and the mechanisms of the sandbox."""
    devices: list[Device] = []
    """Where jobs can run."""
