"""Model weights as Spark DataFrames.

>>> import tensorckpt
>>> changes = tensorckpt.diff("base-model", "tuned-model")
>>> tensorckpt.report(changes)
"""

from tensorckpt import functions
from tensorckpt._arrays import from_numpy, to_numpy, to_state_dict, to_torch
from tensorckpt._errors import Error
from tensorckpt._lora import ExtractedLora, extract_lora
from tensorckpt._report import Report, report
from tensorckpt._session import attach, configure, jar, session
from tensorckpt._version import read_version as _read_version
from tensorckpt._views import consecutive, diff, findings, read, relatives, stats, summary, watch

__all__ = [
    "Error",
    "ExtractedLora",
    "Report",
    "attach",
    "configure",
    "consecutive",
    "diff",
    "extract_lora",
    "findings",
    "from_numpy",
    "functions",
    "jar",
    "read",
    "relatives",
    "report",
    "session",
    "stats",
    "summary",
    "to_numpy",
    "to_state_dict",
    "to_torch",
    "watch",
]
__version__: str


def __getattr__(name: str) -> str:
    # Opening the jar at import would delay every start of the command.
    if name == "__version__":
        return _read_version()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
