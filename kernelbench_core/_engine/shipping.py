"""The engine's side of `ship`: the job with its tuned variants, and writing the folder."""

import contextlib
from pathlib import Path

from .._contracts.errors import RequestError
from .._contracts.job import LIBRARY_PREFIX, Failure, Job, Method, Outcome
from .._contracts.requests import Dtype, ShipRequest, TestModelRequest
from .._contracts.shipping import ARCHIVE_FILE, Shipping, Variant
from .._contracts.space import Configuration
from .._results.store import winners
from .._results.store.database import Database, StoreError
from .._shipping import folder
from .._tasks.sources import bounds
from .._tasks.sources.resolve import to_path
from .jobs import JobMaker
from .store_keys import subject_key
from .tasks import find_task


def make_job(
    jobs: JobMaker, request: ShipRequest, method: Method, device: str, database: Database
) -> Job:
    """A remote caller's package is never written to this machine's folders."""
    out = to_path(request.out, "out").absolute() if request.out and not bounds.apply() else None
    if out:
        folder.require_writable(out)
    if request.swaps:
        shared = request.model_dump(include=set(TestModelRequest.model_fields), exclude_none=True)
        job = jobs.for_model(TestModelRequest.parse(shared | {"model": request.task}), method)
        variants = [Variant(dtype=each, cases=job.setup.cases) for each in request.dtypes]
    else:
        if request.kernel.startswith(LIBRARY_PREFIX):
            raise RequestError("A task's library is only a baseline. Ship a kernel that calls it.")
        job = jobs.make(request, {"kernel": request.kernel}, {"baseline": "reference"}, method)
        task = find_task(request.task)
        cases = job.setup.cases or task.format.outline(task.source).cases
        variants = [
            one for each in request.dtypes for one in _variants(job, each, cases, device, database)
        ]
    job.shipping = Shipping(
        name=request.name,
        out=str(out) if out else None,
        layout=request.layout,
        accepted=request.accept,
        variants=variants,
    )
    return job


def deliver(shipping: Shipping, outcome: Outcome) -> None:
    """The folder may have changed while the job ran. The run then still has the package."""
    if not (shipping.out and ARCHIVE_FILE in outcome.files):
        return
    try:
        folder.write(outcome.files[ARCHIVE_FILE], Path(shipping.out))
    except RequestError as error:
        outcome.candidates[0].failure = Failure(
            status="unavailable",
            summary=f"The package passed, but was not written. {error}",
            next_step="Send it again with another `out`, or read it from `resource`.",
        )


def _variants(
    job: Job, dtype: Dtype, cases: list[str], device: str, database: Database
) -> list[Variant]:
    """With the constants that `tune` found: for all the cases together, and for each alone."""

    def winner(tuned_on: list[str]) -> Configuration | None:
        setup = job.setup.model_copy(update={"dtype": dtype, "cases": tuned_on})
        kernel = job.candidates[0].source
        assert kernel
        with contextlib.suppress(StoreError, RequestError):  # a case's name may not be sizes
            subject = subject_key(job.model_copy(update={"setup": setup}), kernel, device)
            if found := winners.recall(database, subject, None):
                return found.configuration
        return None

    for_all = Variant(
        dtype=dtype, cases=job.setup.cases, configuration=winner(job.setup.cases) or {}
    )
    tuned: dict[str, Variant] = {}
    for case in cases:
        if (own := winner([case])) and own != for_all.configuration:
            empty = Variant(dtype=dtype, cases=[], configuration=own, is_for_all=False)
            tuned.setdefault(repr(own), empty).cases.append(case)
    return [for_all, *tuned.values()]
