"""Landlock: a worker reads installed software, and writes only to its scratch folder."""

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from py_landlock import AccessFs, Landlock, LandlockError

from .policy import Policy

_SYSTEM = """
    /usr /bin /sbin /lib* /opt /nix/store /run/opengl-driver /proc /sys /dev/random /dev/urandom
    /etc/ld.so.* /etc/localtime /etc/passwd /etc/group /etc/nsswitch.conf /etc/*-release
    /etc/mime.types /etc/python3* /etc/nvcc.profile /etc/nvidia /etc/OpenCL
"""
# CUDA does not start unless it can name its threads, which it does through /proc/self.
_DEVICES = "/dev/null /dev/zero /dev/full /dev/nvidia* /dev/dxg /proc/self"
_PROGRAMS = "nvcc icpx ninja ncu compute-sanitizer"
_SEARCH_PATHS = "LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH"

_READ = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE
_USE = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
_OWN = ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.IOCTL_DEV)


def restrict_files(scratch: Path, policy: Policy, *, for_tool: bool) -> int:
    """Returns Landlock's ABI version, or 0 where the system has none.

    From version 4 it also refuses TCP, and from 6, signals to processes outside the worker.
    """
    rules = Landlock(strict=False)
    try:
        version = int(rules.abi_version)
    except (LandlockError, OSError):
        return 0

    def allow(path: Path, access: AccessFs) -> None:
        with contextlib.suppress(LandlockError, OSError):  # it is not there, or not ours to see
            rules.add_path_rule(
                path, access=access if path.is_dir() else access & ~AccessFs.READ_DIR
            )

    private = [policy.cache, policy.store]
    for root in {each.resolve() for each in (*_matching(_SYSTEM), *_python(), *_toolchains())}:
        for path, access in _around(root, [*private, policy.home]):
            allow(path, access)
    for root in policy.readable:
        for path, access in _around(root, private):
            allow(path, access)
    for path in _matching(_DEVICES):
        allow(path, _USE)
    if for_tool:
        # The tool's target must find the paths for its own rules, and name its own threads. With
        # no links, it cannot send the tool's writes to /proc.
        allow(Path("/"), AccessFs.READ_DIR)
        allow(Path("/proc"), _USE)
    allow(scratch, _OWN & ~AccessFs.MAKE_SYM if for_tool else _OWN)
    os.open("/proc/self", os.O_PATH)  # the rule lasts only while procfs keeps this entry
    rules.apply()
    return version


def _around(root: Path, private: list[Path]) -> Iterator[tuple[Path, AccessFs]]:
    """Rules for all of `root` but the private folders in it. Landlock itself can only grant."""
    if root in private:
        return
    if not any(each.is_relative_to(root) for each in private):
        yield root, _READ
        return
    yield root, AccessFs.READ_DIR
    with contextlib.suppress(OSError):
        for child in root.iterdir():
            if not child.is_symlink():
                yield from _around(child, private)


def _matching(patterns: str) -> Iterable[Path]:
    return (Path(name) for pattern in patterns.split() for name in glob.glob(pattern))  # noqa: PTH207


def _python() -> Iterator[Path]:
    yield from map(Path, (sys.prefix, sys.base_prefix, *filter(None, sys.path)))
    yield Path(__file__).parent.parent
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # how setuptools finds a package installed with -e
            yield from map(Path, getattr(module, "MAPPING", {}).values())


def _toolchains() -> Iterator[Path]:
    variables = [*_SEARCH_PATHS.split(), "CUDA_HOME", "CUDA_PATH", "CMPLR_ROOT", "CUTLASS_DIR"]
    variables += [name for name in os.environ if name.startswith("TRITON_") and "PATH" in name]
    for variable in variables:
        yield from map(Path, filter(os.path.isabs, os.getenv(variable, "").split(os.pathsep)))
    for command in (os.getenv("CC", "gcc"), os.getenv("CXX", "c++"), *_PROGRAMS.split()):
        if found := shutil.which(command):
            program = Path(found).resolve()
            yield program
            if program.parent.name == "bin" and program.parent.parent.name not in ("", ".local"):
                yield program.parent.parent
            elif (program.parent / "sections").is_dir():  # Nsight Compute, installed on its own
                yield program.parent
