"""Time arraymetrics and its peers. A ratio above 1 means faster than the reference."""

import argparse
from pathlib import Path

from tests.benchmarks import SUITES
from tests.benchmarks.report import run_suites
from tests.benchmarks.timing import Options


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to FILE")
    parser.add_argument(
        "--workload", nargs="+", default=[], metavar="NAME", help="run only these workloads"
    )
    parser.add_argument(
        "--implementation",
        "--contender",
        nargs="+",
        default=[],
        metavar="TEXT",
        help="run only implementations whose name contains one of these substrings",
    )
    parser.add_argument("--repeats", type=int, default=Options.repeat_count)
    parser.add_argument(
        "--smoke", action="store_true", help="use tiny inputs, to check that the benchmarks run"
    )
    return parser


def main() -> None:
    parser = build_parser()
    args = parser.parse_args()
    if unknown_suites := set(args.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown_suites))}")
    options = Options(
        device=args.device,
        workloads=tuple(args.workload),
        implementations=tuple(args.implementation),
        repeat_count=args.repeats,
        smoke=args.smoke,
    )
    if not run_suites(args.suites or SUITES, options, args.json):
        parser.error("no benchmark matches --workload and --implementation")


if __name__ == "__main__":
    main()
