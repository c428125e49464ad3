"""Outcomes as JUnit XML: a suite for each, with a test for its verdict and one for each speed."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .files import visible
from .outcomes import Outcome, describe_change

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def is_report(saved: bytes) -> bool:
    return b"<testsuite" in saved[:1000] and saved.lstrip().startswith(b"<")


def render(outcomes: Sequence[Outcome]) -> bytes:
    root = Element("testsuites", name="kernelbench-mcp")
    for outcome in outcomes:
        _add_suite(root, outcome)
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    root.set("time", f"{sum(map(_elapsed_s, outcomes)):.3f}")
    indent(root)
    data: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return data + b"\n"


def _add_suite(root: Element, outcome: Outcome) -> None:
    time = f"{_elapsed_s(outcome):.3f}"
    suite = _add(root, "testsuite", name=outcome.name, time=time)
    if result := outcome.result:
        properties = _add(suite, "properties")
        for name in ("run_id", "device", "baseline", "tolerance", "seed", "version"):
            if (value := getattr(result, name)) is not None:
                _add(properties, "property", name=name, value=str(value))
    test = _add(suite, "testcase", classname=outcome.name, name="verdict", time=time)
    details = "\n".join([outcome.summary, *outcome.notes()])
    if outcome.status == "passed":
        _add(test, "system-out", details)
    else:
        kind = "failure" if outcome.is_kernels_fault else "error"
        _add(test, kind, details, type=outcome.status, message=outcome.summary)
    _add_speeds(suite, outcome)


def _add_speeds(suite: Element, outcome: Outcome) -> None:
    def add_test(name: str) -> Element:
        return _add(suite, "testcase", classname=outcome.name, name=name, time="0")

    if not (gate := outcome.gate):
        for case in outcome.speedups:
            test, words = add_test(f"speed on {case.case}"), describe_change(case)
            if case.speedup:
                _add(test, "system-out", words)
            else:
                _add(test, "skipped", message=words)
        return
    if outcome.status != "passed":  # the verdict's test has already failed for this
        _add(add_test("speed"), "skipped", message=gate.summary)
    elif not gate.cases:
        _add(add_test("speed"), "error", gate.summary, type="not_judged", message=gate.summary)
    for each in gate.cases:
        test, words = add_test(f"speed on {each.speedup.case}"), describe_change(each.speedup)
        if each.status == "passed":
            _add(test, "system-out", words)
        elif each.status == "failed":
            message = f"{words} The limit is +{gate.limit_percent:g}%."
            _add(test, "failure", gate.summary, type="too_slow", message=message)
        else:
            _add(test, "error", gate.summary, type="not_judged", message=words)


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    """The writer escapes markup, but would pass on characters that no XML parser accepts."""
    element = SubElement(parent, tag, {name: visible(each) for name, each in attributes.items()})
    element.text = visible(text) or None
    return element


def _elapsed_s(outcome: Outcome) -> float:
    return outcome.result.elapsed_s if outcome.result else 0
