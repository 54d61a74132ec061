"""Results as Markdown tables, and their places in the manual."""

import re
from collections.abc import Iterable

from benchmarks.bench import ROOT, Result

PAGE = ROOT / "docs" / "performance.md"


def as_table(results: Iterable[Result]) -> str:
    lines = ["| What | Measured | Ratio | Goal | Result |", "|---|---|---|---|---|"]
    for result in results:
        goal = f"{'≥' if result.at_least else '≤'} {result.bound}"
        lines.append(f"| {result.what} | {result.figures} | {result.ratio:.2f} | {goal} | {result.verdict} |")
    return "\n".join(lines)


def with_block(page: str, name: str, text: str) -> str:
    """Return the page with `text` between the two comments of that name. A page without them stays as it is."""
    block = rf"(<!-- bench: {re.escape(name)} -->\n).*?(<!-- /bench -->)"
    return re.sub(block, lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page, flags=re.DOTALL)
