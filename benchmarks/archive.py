"""Times `tensorckpt audit ARCHIVE` and `tar xzf ARCHIVE` from start to exit, in alternation."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

COMMAND = Path(__file__).parent.parent / "bin/tensorckpt"


def measure_seconds(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="a model, packed with `tar czf`")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    audit_seconds, tar_seconds = [], []
    for _ in range(arguments.runs):
        audit_seconds.append(measure_seconds(COMMAND, "audit", arguments.archive))
        with tempfile.TemporaryDirectory() as output_directory:
            tar_seconds.append(measure_seconds("tar", "xzf", arguments.archive, "-C", output_directory))
    audit_median, tar_median = statistics.median(audit_seconds), statistics.median(tar_seconds)
    print(f"audit {audit_median:.2f} s, tar {tar_median:.2f} s, ratio {tar_median / audit_median:.2f}")


if __name__ == "__main__":
    main()
