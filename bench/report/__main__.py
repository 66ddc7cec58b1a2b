"""Write the saved results and their chart into the performance page and the README."""

import re
from pathlib import Path

from bench.report import capacity
from bench.report.chart import chart
from bench.rig import results
from tests.support.processes import CHECKOUT

PAGE = CHECKOUT / "docs/explanation/performance.md"
README = CHECKOUT / "README.md"
ORDER = (
    "peers",
    "busy",
    "prefix-cache",
    "prefix-cache-llama",
    "fairness",
    "waiting",
    "finished",
    "spread",
    "length",
    "functions",
    "scaling",
    "imports",
    "startup",
    "streaming",
    "each",
    "soak",
    "costs",
)
_PLACE = re.compile(r"(<!-- bench:(\w+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def conditions_of(saved):
    rows = [
        [
            f"`make bench-{name}`",
            "{processor}, {cores} cores, {memory_gb} GiB; Python {python}".format(**conditions),
            *(conditions[key] for key in ("date", "commit", "load_before")),
            " ".join(f"`{_flag(*option)}`" for option in run["options"].items()),
        ]
        for name, result in saved.items()
        for run in result.runs
        for conditions in [run["conditions"]]
    ]
    return results.table(["Command", "Machine", "Date", "Commit", "Load before", "Flags"], rows)


def _flag(name, value):
    words = map(str, value if isinstance(value, list) else [value])
    quoted = (word if word and " " not in word else f'"{word}"' for word in words)
    return " ".join([f"--{name.replace('_', '-')}", *quoted])


def filled(page, tables):
    """A place with no saved result says so, rather than keep figures that nothing backs."""
    return _PLACE.sub(lambda m: f"{m[1]}{tables.get(m[2], 'Not measured.')}\n{m[3]}", page)


def main():
    parser = results.flags(__doc__, **capacity.ASSUMPTIONS)
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to fill in")
    options = parser.parse_args()
    saved = {name: found for name in ORDER if (found := results.load(name, options.out))}
    if not saved:
        parser.error(f"{options.out} holds no results: run `make bench`")
    if options.page == PAGE and options.out != results.RESULTS:
        parser.error("trials stay out of the docs: give a copy of the page with --page")
    tables = {name: text for result in saved.values() for name, text in result.tables.items()}
    verdicts = [verdict for result in saved.values() for verdict in result.verdicts]
    if "costs" in saved:
        tables |= capacity.tables(saved["costs"].figures, options)
    tables |= {"targets": results.verdict_table(verdicts), "conditions": conditions_of(saved)}
    if "peers" in saved:
        picture = options.page.with_suffix(".svg")
        picture.write_text(chart(saved["peers"].figures))
        tables["chart"] = f"![Tasks a second, for Baton and each peer]({picture.name})"
    for page in (PAGE, README) if options.page == PAGE else (options.page,):
        page.write_text(filled(page.read_text(), tables))
    print(*(tables[n] for n in ("targets", "capacity", "ceilings") if n in tables), sep="\n\n")


if __name__ == "__main__":
    main()
