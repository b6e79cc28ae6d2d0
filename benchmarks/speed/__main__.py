"""Runs the rows, each contender in turn and in a process of its own, and prints a Markdown table."""

import argparse
import compileall
import json
import platform
import statistics
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import torch

import asc_dist
from asc_dist.engine.hardware import native_bfloat16
from asc_dist.system.cpus import granted_cpus
from benchmarks.speed import predict, rows
from benchmarks.speed.bench import Bench, Result
from benchmarks.speed.rows import Row

TRAINING = [rows.lcnn, rows.large_batch, rows.float32, rows.fast, rows.networks, rows.tagger, rows.sizes, rows.overhead]
OTHERS = [rows.operations, rows.pretrained, rows.whole, rows.features, rows.scoring, rows.gather, rows.classes]
USING = [predict.predict, predict.int8, predict.timeline, rows.commands]
ROWS = {each.__name__: each for each in (*TRAINING, *OTHERS, *USING)}


def hardware() -> str:
    cuda = torch.cuda.is_available()
    name = torch.cuda.get_device_name() if cuda else platform.machine()
    bfloat16 = "with" if native_bfloat16(torch.device("cuda" if cuda else "cpu")) else "without"
    return f"{name}, {granted_cpus()} cores, {bfloat16} bfloat16, torch {version('torch')}"


def measure(row: Row, repeats: int) -> dict[str, list[Result]]:
    """Interleaved, so that a machine that drifts treats all contenders alike."""
    results: dict[str, list[Result]] = {name: [] for name in row.contenders}
    for _ in range(min(repeats, row.most_repeats)):
        for name, contender in row.contenders.items():
            results[name].append(contender())
            print(f"{row.title}, {name}: {results[name][-1]}", file=sys.stderr)
    return results


def measured(row: Row, repeats: int, kept: Path) -> dict[str, list[Result]]:
    """From the file if it is there, so that an interrupted run continues."""
    with kept.open("a+") as file:
        file.seek(0)
        for line in map(json.loads, file):
            if line["work"] == row.title and line["results"].keys() == row.contenders.keys():
                return {name: [Result(*each) for each in results] for name, results in line["results"].items()}
        results = measure(row, repeats)
        print(json.dumps({"work": row.title, "unit": row.unit, "results": results}), file=file)
        return results


def lines(row: Row, results: dict[str, list[Result]]) -> list[str]:
    medians = {name: statistics.median(result.value for result in each) for name, each in results.items()}
    ours, table = next(iter(medians.values())), []
    for name, each in results.items():
        values = [result.value for result in each]
        figure = f"{medians[name]:,.4g} {row.unit}" + (f" ({min(values):,.4g}–{max(values):,.4g})" * (len(each) > 1))
        ratio = medians[name] / ours if row.unit == "s" else ours / medians[name]
        memory = f"{peak / 1e9:.2f} GB" if (peak := max(result.peak_bytes for result in each)) else ""
        cells = ["" if table else row.title, name, figure, f"{ratio:.2f}×" if table else "", memory, each[-1].note]
        table.append(f"| {' | '.join(cells)} |")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=1 if torch.cuda.is_available() else 3)
    parser.add_argument("--yardstick", type=Path, help="a folder with a plain_loop.py to time too")
    parser.add_argument("--autrainer", type=Path, help="the Python of an environment that has autrainer")
    parser.add_argument("--scenes", type=Path, help="a label table of real clips with folds, to time whole commands on")
    parser.add_argument("--work", type=Path, help="keep the synthetic data here, and reuse it")
    parser.add_argument(
        "--json", type=Path, help="keep the measurements in this JSON Lines file, and skip rows that it has"
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    compileall.compile_dir(Path(asc_dist.__file__).parent, quiet=1)  # as pip does
    print(f"{hardware()}\n\n| work | contender | median (range) | our lead | peak memory | note |\n{'| --- ' * 6}|")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.work or Path(scratch)).absolute(), options.yardstick, options.autrainer, options.scenes)
        bench.work.mkdir(parents=True, exist_ok=True)
        for row in (row for name in options.rows or ROWS for row in ROWS[name](bench)):
            results = measured(row, options.repeats, options.json or Path(scratch, "rows.jsonl"))
            print(*lines(row, results), sep="\n", flush=True)


main()
