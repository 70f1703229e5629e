"""Runs the tensorckpt command on PySpark's jars."""

import os
import sys
from pathlib import Path

from pyspark.find_spark_home import _find_spark_home

from tensorckpt._session import jar


def main() -> None:
    launcher = str(Path(__file__).with_name("launch"))
    os.execvp("bash", ["bash", launcher, os.path.join(_find_spark_home(), "jars", "*"), jar(), *sys.argv[1:]])


if __name__ == "__main__":
    main()
