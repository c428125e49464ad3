"""Writing a package to its folder, and never over anything that we did not write there."""

import hashlib
import io
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from .._contracts.errors import RequestError

_MANIFEST = ".shipped.json"  # each file that was written, with its digest


def archive_of(files: Mapping[str, bytes]) -> bytes:
    digests = {name: _digest(content) for name, content in sorted(files.items())}
    manifest = json.dumps({"written_by": "kernelbench-mcp", "sha256": digests}, indent=2) + "\n"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**files, _MANIFEST: manifest.encode()}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def require_writable(out: Path) -> list[str]:
    """Returns the files of an earlier package there. Raises `RequestError`."""
    try:
        nearest = next(each for each in (out, *out.parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise RequestError(f"{nearest} is not a folder. Name a new or an empty one as `out`.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise RequestError(f"{nearest} cannot be written to. Name another folder as `out`.")
        return _earlier_files(out) if out.exists() and any(out.iterdir()) else []
    except OSError as error:
        raise RequestError(f"Cannot use {out}: {error.strerror}. Name another `out`.") from None


def write(archive: bytes, out: Path) -> None:
    """Raises `RequestError`. Other files in an earlier package's folder, like `.git`, stay."""
    earlier = require_writable(out)
    with zipfile.ZipFile(io.BytesIO(archive)) as package:
        names = package.namelist()
        for name in (each for each in names if each not in earlier):
            if os.path.lexists(out / name) or not _lies_in(out, name):
                raise _not_ours(out, f"holds {name}, which ship did not write")
        try:
            _put_in_place(package, out, stale=[each for each in earlier if each not in names])
        except OSError as error:
            raise RequestError(f"Cannot write to {out}: {error.strerror}.") from None


def _put_in_place(package: zipfile.ZipFile, out: Path, stale: list[str]) -> None:
    """All is unpacked first, so that a full disk changes nothing."""
    nearest = next(each for each in (out, *out.parents) if each.exists())
    with tempfile.TemporaryDirectory(prefix=".shipping-", dir=nearest) as folder:
        package.extractall(staged := Path(folder, "package"))
        if nearest != out:
            out.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(out)
            return
        for name in package.namelist():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(out / name)
    copies = {name.replace("src/", "build/lib/", 1): name for name in stale if name[:4] == "src/"}
    # pip leaves those, and would install them again.
    stale += [copy for copy, name in copies.items() if _is_copy(out / copy, out / name)]
    for name in stale:
        (out / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            if {each.name for each in (out / parent).glob("*")} <= {"__pycache__"}:
                shutil.rmtree(out / parent, ignore_errors=True)


def _is_copy(copy: Path, original: Path) -> bool:
    return copy.is_file() and original.is_file() and copy.read_bytes() == original.read_bytes()


def _earlier_files(out: Path) -> list[str]:
    try:
        digests = dict(json.loads((out / _MANIFEST).read_bytes())["sha256"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise _not_ours(out, "is not empty, and ship did not write it") from None
    for name, digest in digests.items():
        path = out / name
        if not _lies_in(out, name) or (path.exists() and _digest(path.read_bytes()) != digest):
            raise _not_ours(out, f"holds {name}, which has been changed since ship wrote it")
    return [*digests, _MANIFEST]


def _lies_in(out: Path, name: str) -> bool:
    """With no link on the way, and no `..`."""
    return (out / name).resolve() == out.resolve() / name and not Path(name).is_absolute()


def _not_ours(out: Path, cause: str) -> RequestError:
    return RequestError(f"The folder {out} {cause}. Name a new folder as `out`, or move that away.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
