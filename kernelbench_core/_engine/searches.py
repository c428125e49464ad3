"""From a request to tune to the configurations to try, or to a winner that is known already."""

import random

from .._models.errors import RequestError
from .._models.job import Job, Search
from .._models.requests import TuneRequest
from .._models.space import configurations, parse_space
from .._sources.constants import Constants
from .._store import winners
from .._store.database import Database
from .records import identity
from .saved_sources import digest


def plan_search(request: TuneRequest, job: Job, device: str, database: Database) -> Search:
    kernel, setup, space = job.entrants[0].source, job.setup, parse_space(request.space)
    assert kernel
    # Both digests are stored, so a change to what they cover would lose every winner.
    conditions = (setup.cases, setup.dtype, job.tolerance, job.rtol, job.backward, device)
    subject = digest(repr((identity(setup.task, kernel), kernel.files, kernel.entry, conditions)))
    space_key = digest(repr(sorted((name, sorted(values)) for name, values in space.items())))
    known = request.reuse and winners.recall(database, subject, space_key if space else None)
    if not (known or space):
        raise RequestError(
            "Give a space, like ['BLOCK=64,128,256']. It can be left out only to reuse the winner "
            "of an earlier search with the same kernel, cases, dtype and device."
        )
    as_sent = Constants(kernel).values_of(list(known.configuration if known else space))
    others = [each for each in configurations(space) if each != as_sent]
    random.Random(0).shuffle(others)  # so that a short budget still samples all of the space
    return Search(
        configurations=[known.configuration] if known else [as_sent, *others],
        as_sent=as_sent,
        budget_s=request.budget_s,
        subject=subject,
        space=space_key,
        reused_from=known.run_id if known else None,
    )
