"""The result of `compare`."""

from statistics import geometric_mean

from ..._contracts import statistics
from ..._contracts.results import CaseWinners, Comparison, Notice, RankedKernel, Status
from .findings import Findings, JudgedCandidate, count
from .measurements import advice_to_stop, measure, noise_warnings, timing_warnings


def comparison(findings: Findings) -> Comparison:
    kernels = findings.kernels
    timed = [candidate for candidate in kernels if candidate.estimates]
    ranks, unranked = _ranks(timed), [candidate for candidate in kernels if not candidate.estimates]
    ranking, warnings = [], [*findings.warnings(), *noise_warnings(timed)]
    for candidate, rank in [*ranks, *((candidate, None) for candidate in unranked)]:
        speedup, failure = candidate.speedup_over(findings.baseline), candidate.failure
        ranking.append(
            RankedKernel(
                kernel=candidate.label,
                status=candidate.status,
                rank=rank,
                custom_kernel_share=candidate.custom_kernel_share,
                score_s=findings.score_s(candidate),
                summary=None if rank else failure.summary if failure else "Correct; not timed.",
                **dict(speedup),
            )
        )
        own = (
            candidate.outcome.warnings
            + candidate.attribution_warnings()
            + timing_warnings(findings, candidate, speedup)
        )
        warnings += [
            Notice(code=each.code, message=f"{candidate.label}: {each.message}") for each in own
        ]
    names = dict.fromkeys(case for candidate in timed for case in candidate.estimates)
    cases = [_winners(findings, timed, name) for name in names]
    failures = [candidate.failure for candidate in kernels if candidate.failure]
    status: Status
    if len(failures) < len(kernels):
        stop = advice_to_stop(findings, measure(findings, ranks[0][0])) if ranks else None
        status, (summary, next_step) = "passed", _words_for_a_pass(findings, ranking, cases, stop)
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
        cases=cases,
        **findings.fields,
    )


def _ranks(
    timed: list[JudgedCandidate], only_case: str | None = None
) -> list[tuple[JudgedCandidate, int]]:
    """Fastest first. A kernel shares its group leader's rank unless it is measurably slower."""

    def typical_us(candidate: JudgedCandidate) -> float:
        return geometric_mean(
            own.median_us for _, own in candidate.paired_with(candidate, only_case)
        )

    ranks: list[tuple[JudgedCandidate, int]] = []
    leader: JudgedCandidate | None = None
    rank = 1
    for position, candidate in enumerate(sorted(timed, key=typical_us), start=1):
        pairs = candidate.paired_with(leader, only_case) if leader else []
        if not pairs or statistics.speedup(pairs).high < 1:
            leader, rank = candidate, position
        ranks.append((candidate, rank))
    return ranks


def _winners(findings: Findings, timed: list[JudgedCandidate], case: str) -> CaseWinners:
    ranks = _ranks([candidate for candidate in timed if case in candidate.estimates], case)
    baseline = findings.baseline.estimates.get(case) if findings.baseline else None
    return CaseWinners(
        name=case,
        winners=[candidate.label for candidate, rank in ranks if rank == 1],
        kernel_us=ranks[0][0].estimates[case].times.median_us,
        baseline_us=baseline.times.median_us if baseline else None,
    )


def _words_for_a_pass(
    findings: Findings, ranking: list[RankedKernel], cases: list[CaseWinners], stop: str | None
) -> tuple[str, str]:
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
    leader = next(each for each in findings.kernels if each.label == best[0].kernel)
    baseline = findings.baseline if best[0].speedup else None
    summary += f": {leader.describe_speed(baseline)}" if baseline else "."
    if lost := [case for case in cases if best[0].kernel not in case.winners]:
        next_step += (
            f" On {count(len(lost), 'case')} another kernel beats {best[0].kernel}, such as "
            f"{lost[0].winners[0]} on {lost[0].name}: consider choosing by size."
        )
    elif (
        stop
        and (best[0].speedup_high or 1) >= 1
        and not (baseline and leader.slower_cases(baseline))
    ):
        next_step += f" {stop}"
    if passed < len(ranking):
        next_step += " For a failed kernel's full diagnosis, send it to build_and_test."
    return summary, next_step
