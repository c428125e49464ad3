"""`--junit` and `--markdown`: which files they name, and when those are written."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernelbench_core import RequestError

from ..output import files, junit, markdown
from ..output.outcomes import Outcome


class _Form(NamedTuple):
    render: Callable[[Sequence[Outcome]], bytes]
    is_report: Callable[[bytes], bool]


FORMS = {
    "junit": _Form(junit.render, junit.is_report),
    "markdown": _Form(markdown.render, markdown.is_report),
}
_UNFINISHED = "The command was stopped before this had a result."


@dataclass(frozen=True)
class Report:
    form: str
    path: str  # resolved, so that the lines of a list share a file however they spell it


def asked_for(options: Mapping[str, Any]) -> list[Report]:
    """Refuses a file that cannot be written, or that holds something else."""
    return [_checked(form, options) for form in FORMS if options.get(form) is not None]


def write_refusal(options: Mapping[str, Any], name: str, error: RequestError) -> None:
    """Or the report of an earlier run would be taken for this one's."""
    for form in (each for each in FORMS if options.get(each) is not None):
        with contextlib.suppress(RequestError):  # the caller has an error to show already
            _write(_checked(form, options), [Outcome.refusal(name, error)])


@contextlib.contextmanager
def writing(commands: Sequence[tuple[str, Sequence[Report]]]) -> Iterator[list[list[Outcome]]]:
    """Gives each `(name, reports)` a list for its outcomes, and writes them however the block ends.

    They are also written first, as unfinished, so that a kill cannot leave an earlier pass behind.
    """
    outcomes: list[list[Outcome]] = [[] for _ in commands]
    wanted = dict.fromkeys(report for _, reports in commands for report in reports)
    for path, forms in Counter(each.path for each in wanted).items():
        if forms > 1:
            raise RequestError(f"--junit and --markdown both name {path}. Give each its own file.")

    def write_all(status: str, summary: str) -> None:
        for report in wanted:
            found = [
                outcome
                for (name, reports), own in zip(commands, outcomes, strict=True)
                if report in reports
                for outcome in own or [Outcome(name, status, summary)]
            ]
            _write(report, found)

    unanswered = "unfinished", _UNFINISHED
    write_all(*unanswered)
    try:
        yield outcomes
    except RequestError as error:
        unanswered = "refused", str(error)
        raise
    finally:
        write_all(*unanswered)


def _checked(form: str, options: Mapping[str, Any]) -> Report:
    saved, path = files.contents(options[form], f"--{form}"), _resolved(options[form])
    if saved.strip() and not FORMS[form].is_report(saved):
        raise RequestError(f"{path} is not an earlier report. Name another file for --{form}.")
    for other in (each for each in (*FORMS, "csv", "trace") if each != form and options.get(each)):
        if _resolved(options[other]) == path:
            raise RequestError(f"--{form} and --{other} both name {path}. Give each its own file.")
    return Report(form, path)


def _resolved(file: str) -> str:
    return os.path.realpath(files.at_home(file))


def _write(report: Report, outcomes: Sequence[Outcome]) -> None:
    """A CI system would take two tests of one name for two tries of one."""
    seen, distinct = Counter[str](), []
    for each in outcomes:
        seen[each.name] += 1
        repeats = seen[each.name]
        distinct.append(replace(each, name=f"{each.name} ({repeats})") if repeats > 1 else each)
    files.replace(report.path, FORMS[report.form].render(distinct))
