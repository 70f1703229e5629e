"""Time tensorckpt beside its peers, and print the ratios, worst first.

A suite is a module of benchmarks/suites with a generator `generate_cases(bench)`. It creates the inputs of a selected
case before yielding it, and does no timed work itself. Its `prepare(bench)`, if any, runs before Spark starts.
"""

import argparse
import importlib
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import jvm
from harness import HEADING, Bench, Result, measure_case

SUITES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("[a-z]*.py"))
QUICK = {"scale": 1 / 8, "runs": 1, "warm_up": 0}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "tensorckpt-benchmarks")
    parser.add_argument("--discard", action="store_true", help="delete each suite's inputs after it")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose name matches")
    parser.add_argument("--runs", type=int, default=5, help="0 only makes the inputs")
    parser.add_argument("--warm-up", type=float, default=2, metavar="SECONDS", help="untimed repeats of each case")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the size of the large inputs")
    parser.add_argument("--quick", action="store_true", help="inputs of an eighth of the size, and one round")
    parser.add_argument("--heap", help="default: 1g, or what a chosen suite needs")
    parser.add_argument("--conf", action="append", default=[], metavar="KEY=VALUE", help="a Spark setting")
    parser.add_argument("--java-home", type=Path, help="another JDK; the installed PySpark must support it")
    parser.add_argument("--java-option", action="append", default=[], help="as in --java-option=-XX:UseAVX=2")
    parser.add_argument("--no-vectors", action="store_true", help="a JVM without the vector module")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    return parser.parse_args()


def run_suites(args: argparse.Namespace) -> list[Result]:
    data = args.data.resolve() / ("" if args.scale == 1 else f"scale-{args.scale:g}")
    suites = [importlib.import_module(f"suites.{name}") for name in args.suites or SUITES]
    heap = args.heap or f"{max(getattr(suite, 'HEAP_GB', 1) for suite in suites)}g"
    bench = Bench(data, heap, dict(setting.split("=", 1) for setting in args.conf), args.only, args.scale)
    for suite in suites:
        if hasattr(suite, "prepare"):
            suite.prepare(bench)
    results = []
    for suite in suites:
        bench.inputs.clear()
        for case in suite.generate_cases(bench):
            if args.runs and bench.is_selected(case.name):
                results.append(measure_case(case, args.runs, args.warm_up))
                print(results[-1], file=sys.stderr, flush=True)
        for directory in bench.inputs if args.discard else ():
            shutil.rmtree(directory)
    return results


def main() -> None:
    args = parse_arguments()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    warnings.filterwarnings("ignore", ".*(not writable|torch.distributed is disabled)")
    with tempfile.TemporaryDirectory() as home:
        if args.java_home or args.java_option or args.no_vectors:
            jvm.configure_jvm(Path(home), args.java_home, args.java_option, not args.no_vectors)
        results = run_suites(args)
    if args.scale != 1:
        print(f"The large inputs have {args.scale:g} of the size that their names give.\n")
    print(HEADING, *sorted(results, key=lambda result: result.ratio), sep="\n")
    # Targets are set for the full size, where a query's fixed cost matters less.
    sys.exit(args.scale >= 1 and any(result.ratio < result.case.target for result in results))


if __name__ == "__main__":
    main()
