"""The result of `compare`."""

from statistics import geometric_mean, median

from .._models.results import Comparison, Notice, RankedKernel, Status
from .._timing import statistics
from .common import Entry, Findings, count, describe_speedup
from .verdict import timing_warnings


def comparison(findings: Findings) -> Comparison:
    kernels = findings.kernels
    ranks = _ranks([entry for entry in kernels if entry.timings])
    unranked = [entry for entry in kernels if not entry.timings]
    ranking, warnings = [], findings.warnings()
    for entry, rank in [*ranks, *((entry, None) for entry in unranked)]:
        speedup, failure = entry.speedup_over(findings.baseline), entry.failure
        ranking.append(
            RankedKernel(
                kernel=entry.label,
                status=failure.status if failure else "passed",
                rank=rank,
                custom_kernel_share=entry.custom_kernel_share,
                summary=None if rank else failure.summary if failure else "Correct; not timed.",
                **dict(speedup),
            )
        )
        own = (
            entry.outcome.warnings
            + entry.census_warnings()
            + ([] if failure else timing_warnings(findings, entry, speedup))
        )
        warnings += [
            Notice(code=each.code, message=f"{entry.label}: {each.message}") for each in own
        ]
    failures = [entry.failure for entry in kernels if entry.failure]
    status: Status
    if len(failures) < len(kernels):
        status, (summary, next_step) = "passed", _words_for_a_pass(findings, ranking)
    else:
        status, summary, next_step = failures[0].status, failures[0].summary, failures[0].next_step
        if not findings.outcome.failure:
            summary = f"No kernel passed. {kernels[0].label}: {summary}"
    return Comparison(
        status=status,
        summary=summary,
        next_step=next_step,
        warnings=warnings,
        ranking=ranking,
        **findings.fields,
    )


def _ranks(timed: list[Entry]) -> list[tuple[Entry, int]]:
    """Fastest first. A kernel shares its group leader's rank unless it is measurably slower."""

    def typical_us(entry: Entry) -> float:
        medians = [median(timing.samples_us) for timing in entry.timings.values()]
        return geometric_mean(medians)

    ranks: list[tuple[Entry, int]] = []
    leader: Entry | None = None
    rank = 1
    for position, entry in enumerate(sorted(timed, key=typical_us), start=1):
        pairs = entry.paired_with(leader) if leader else []
        if not pairs or statistics.speedup(pairs).high < 1:
            leader, rank = entry, position
        ranks.append((entry, rank))
    return ranks


def _words_for_a_pass(findings: Findings, ranking: list[RankedKernel]) -> tuple[str, str]:
    passed = sum(each.status == "passed" for each in ranking)
    summary = f"{passed} of {count(len(ranking), 'kernel')} passed"
    best = [each for each in ranking if each.rank == 1]
    if not best:
        return f"{summary}, but none was timed.", "See `warnings` for the reason."
    if len(best) == 1:
        summary += f". {best[0].kernel} is the fastest"
        next_step = f"Continue from {best[0].kernel}."
    else:
        summary += f". {', '.join(each.kernel for each in best)} tie for first"
        next_step = "Continue from the simplest of those that tie."
    if best[0].speedup and findings.baseline:
        summary += f": {describe_speedup(best[0], findings.baseline.label)}"
    if passed < len(ranking):
        next_step += " For a failed kernel's full diagnosis, send it to build_and_test."
    return f"{summary}.", next_step
