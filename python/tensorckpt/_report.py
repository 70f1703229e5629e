"""Reports, which the jar renders."""

from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame

from tensorckpt._errors import translate_errors
from tensorckpt._options import StrPath
from tensorckpt._views import create_temp_view


@dataclass(frozen=True, repr=False)
class Report:
    """Displays as charts and tables in a notebook, and as text elsewhere."""

    clean: bool
    """Every verdict passed, as the summary view's column ``passed`` defines it."""
    text: str
    html: str
    """One self-contained element."""
    page: str
    """A whole HTML document."""

    def save(self, file: StrPath) -> None:
        """Writes the page to a local file."""
        Path(file).write_text(self.page, encoding="utf-8")

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def report(rows: DataFrame, top: int = 10) -> Report:
    """Runs a query of the stats, diff, summary, findings or relatives view, filtered or not, and summarizes it.

    ``top`` is the maximum number of rows that a table shows initially.
    """
    with create_temp_view(rows) as view:
        reader = translate_errors(rows.sparkSession.read)
        [row] = reader.format("io.tensorckpt.spark.report").options(table=view, top=top).load().collect()
    return Report(**row.asDict())
