"""Results as text and as JUnit XML."""

from collections import Counter
from collections.abc import Collection
from xml.etree import ElementTree

from scalebridge.conformance.check import Result
from scalebridge.conformance.releases import EVERY, describe

_MARKS = {"passed": "ok  ", "failed": "FAIL", "skipped": "skip"}


def fit_releases(results: Collection[Result]) -> str:
    return describe(EVERY.difference(*(result.unfit for result in results)))


def explain(result: Result) -> list[str]:
    # The server's own words are in the detail, and must stay text in a terminal and in XML.
    detail = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in result.detail)
    if result.status == "failed":
        releases = "" if result.unfit in (EVERY, frozenset()) else f" ({describe(result.unfit)})"
        return [
            f"Rule: {result.rule}",
            f"Found: {detail}",
            f"So the autoscaler{releases} {result.consequence}.",
        ]
    return [detail + (f"; unfit for {describe(result.unfit)}" if result.unfit else "")]


def as_text(results: Collection[Result]) -> str:
    lines = []
    for result in results:
        line = f"{_MARKS[result.status]}  {result.name}"
        lines.append(f"{line}: {explain(result)[0]}" if result.status == "skipped" else line)
        if result.status == "failed":
            lines += [f"        {each}" for each in explain(result)]
    counts = Counter[str](result.status for result in results)
    return "\n".join(
        [
            *lines,
            "",
            ", ".join(f"{counts[status]} {status}" for status in _MARKS),
            f"By the checks that ran, fit for autoscaler releases: {fit_releases(results)}",
        ]
    )


def as_junit(results: Collection[Result]) -> str:
    counts = Counter(result.status for result in results)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="externalgrpc",
        tests=str(len(results)),
        failures=str(counts["failed"]),
        skipped=str(counts["skipped"]),
        errors="0",
    )
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="fit_for", value=fit_releases(results))
    for result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="externalgrpc", name=result.name)
        if result.status != "passed":
            tag = "failure" if result.status == "failed" else "skipped"
            lines = explain(result)
            ElementTree.SubElement(case, tag, message=" ".join(lines)).text = "\n".join(lines)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
