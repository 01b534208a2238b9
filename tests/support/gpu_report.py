"""What launch/gpu-check has found, as Markdown tables and logs."""

import re
from collections import Counter
from typing import NamedTuple

from tests.support.gpu_suite import Check
from tests.support.gpu_worker import Outcome

FAILED, SLOW, SKIPPED, OK = VERDICTS = "FAILED", "slow path", "skipped", "ok"  # the worst first
_MOST_NAMES = 3

Results = list[tuple[Check, Outcome]]


class Row(NamedTuple):
    what: str
    result: str
    detail: str


def _verdict(outcome):
    signs = outcome.failure, outcome.slow_paths, outcome.skipped, True
    return next(verdict for verdict, sign in zip(VERDICTS, signs, strict=True) if sign)


def rows(results):
    found = []
    for group in dict.fromkeys(check.group for check, _ in results):
        outcomes = [outcome for check, outcome in results if check.group == group]
        counts = Counter(map(_verdict, outcomes))
        present = [verdict for verdict in VERDICTS if counts[verdict]]
        detail = [", ".join(f"{counts[verdict]} {verdict}" for verdict in present)]
        detail += dict.fromkeys(outcome.skipped for outcome in outcomes if outcome.skipped)
        detail.append(f"{sum(outcome.seconds for outcome in outcomes):.0f} s")
        found.append(Row(group, present[0], "; ".join(detail)))
    return found


def _problems(results):
    """One row for each failure or slow path. Those that differ only in their numbers are one."""
    alike = {}
    for check, outcome in results:
        texts = [(FAILED, outcome.failure)] * bool(outcome.failure)
        for verdict, text in texts + [(SLOW, text) for text in outcome.slow_paths]:
            # Numbers that are part of a name, a type or a place tell problems apart.
            kind = re.sub(r"(?<![\w:])\d[\d.e+x-]*", "#", text)
            alike.setdefault((verdict, kind), (text, {}))[1][f"{check.group}: {check.name}"] = None
    for (verdict, _), (text, checks) in sorted(alike.items(), key=lambda item: item[0][0]):
        names, more = list(checks)[:_MOST_NAMES], len(checks) - _MOST_NAMES
        yield Row("; ".join(names) + (f"; and {more} more" if more > 0 else ""), verdict, text)


def _table(headings, rows):
    cells = [[" ".join(text.split())[:500].replace("|", r"\|") for text in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * 3, *cells))


def tables(rows, results):
    text = _table(("what", "result", "detail"), rows)
    if problems := list(_problems(results)):
        text += "\n" + _table(("checks", "result", "problem"), problems)
    return text


def write_logs(results, folder):
    with open(folder / "failures.log", "w") as file:
        for check, outcome in results:
            if outcome.failure:
                print(f"### {check.group}: {check.name}: {outcome.failure}", file=file)
                print(outcome.output, file=file)
    with open(folder / "seconds.log", "w") as file:
        for check, outcome in sorted(results, key=lambda result: -result[1].seconds):
            print(f"{outcome.seconds:7.2f}  {check.group}: {check.name}", file=file)
