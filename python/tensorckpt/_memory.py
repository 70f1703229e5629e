"""Snapshots: temporary checkpoints of models that are in memory, which last as long as a query may read them."""

import filecmp
import gc
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from pyspark.sql import DataFrame, SparkSession

from tensorckpt._saving import has_unmerged_adapter, save_adapter, save_model
from tensorckpt._session import is_connect, is_local

_SHARED_DIRECTORY_VARIABLE = "TENSORCKPT_SHARED_DIRECTORY"
_SaveFunction: TypeAlias = Callable[[Any, Path], None]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_model(value: object) -> bool:
    # A DataFrame looks up unknown attributes as columns, so ask the class.
    return is_path(value) or isinstance(value, Mapping) or hasattr(type(value), "state_dict")


class _Snapshot:
    """A temporary directory, which is deleted with the last reference to this object or when Python exits."""

    def __init__(self, parent: str | None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="tensorckpt-", dir=parent)).resolve()
        self.delete = weakref.finalize(self, _delete_directory, self.directory, os.getpid())

    def has_same_files(self, other: "_Snapshot") -> bool:
        sizes = self._get_file_sizes()
        return sizes == other._get_file_sizes() and all(
            filecmp.cmp(self.directory / name, other.directory / name, shallow=False) for name in sizes
        )

    def _get_file_sizes(self) -> dict[Path, int]:
        files = filter(Path.is_file, self.directory.rglob("*"))
        return {file.relative_to(self.directory): file.stat().st_size for file in files}


def _delete_directory(directory: Path, owner_pid: int) -> None:
    # A forked child inherits the finalizers of its parent.
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)


_lock = threading.RLock()
_live_snapshots: weakref.WeakSet[_Snapshot] = weakref.WeakSet()
# Each key is the java.lang.ref.WeakReference that tracks a table, or None if the snapshots last until Python exits.
_retained: list[tuple[Any, list[_Snapshot]]] = []


class ModelSnapshots:
    """The snapshots of one call. On leaving its ``with`` block, those that were not retained are deleted."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._snapshots: list[_Snapshot] = []

    def __enter__(self) -> "ModelSnapshots":
        return self

    def __exit__(self, *exception: object) -> None:
        self._snapshots.clear()

    def resolve_inputs(
        self, models: Sequence[Any], keywords: Mapping[str, Any], prefix: str = ""
    ) -> tuple[list[str], dict[str, Any]]:
        """Replaces each model in memory by a path, also in the keywords ``adapter`` and ``plus`` with that prefix.

        A PEFT model becomes its base model and the keyword ``adapter``, so that all of its weights are read.
        """
        resolved = dict(keywords)
        adapter_key, plus_key = f"{prefix}adapter", f"{prefix}plus"
        plus = resolved.get(plus_key)
        addends = [] if plus is None else [plus] if is_model(plus) else list(plus)
        if any(map(has_unmerged_adapter, [*models, *addends])):
            if len(models) != 1 or addends or resolved.get(adapter_key) is not None:
                raise ValueError(
                    f"a PEFT model cannot be combined with other paths, {adapter_key} or {plus_key}; "
                    "pass the result of its merge_and_unload()"
                )
            resolved[adapter_key] = models[0]
        if resolved.get(adapter_key) is not None:
            [resolved[adapter_key]] = self._resolve_paths([resolved[adapter_key]], save_adapter)
        if addends:
            resolved[plus_key] = [self._resolve_paths([addend], save_model)[0] for addend in addends]
        return self._resolve_paths(models, save_model), resolved

    def retain(self, rows: DataFrame | None = None) -> None:
        """Keeps the snapshots until Python exits, or while the JVM can read the table of ``rows``.

        Derived DataFrames, views and RDDs outlive ``rows`` itself.
        """
        if not self._snapshots:
            return
        table = None
        if rows is not None and not is_connect(self._spark) and not rows.isStreaming:
            relation = rows._jdf.queryExecution().analyzed().collectLeaves().head()
            table = relation.table().createUsageReference()
        with _lock:
            _retained.append((table, list(self._snapshots)))

    def _resolve_paths(self, models: Sequence[Any], save: _SaveFunction) -> list[str]:
        """Several models are saved in one directory and numbered by position, as the steps of a run are."""
        for model in models:
            if not is_model(model):
                raise TypeError(f"expected a path, a state dict or a torch.nn.Module; got {type(model).__name__}")
        names = [f"in-memory-{index}" if len(models) > 1 else "in-memory" for index in range(len(models))]
        unsaved = {name: model for name, model in zip(names, models, strict=True) if not is_path(model)}
        directory = self._create_snapshot(unsaved, save) if unsaved else None
        return [
            f"file:{directory}/{name}" if name in unsaved else os.fspath(model)
            for name, model in zip(names, models, strict=True)
        ]

    def _create_snapshot(self, models: Mapping[str, Any], save: _SaveFunction) -> Path:
        parent = os.environ.get(_SHARED_DIRECTORY_VARIABLE) or None
        if not parent and not is_local(self._spark):
            raise ValueError(
                f"a model in memory needs a local Spark, or {_SHARED_DIRECTORY_VARIABLE} set to a directory that "
                "Python and all of Spark mount at the same path"
            )
        with _lock:
            _release_unreachable(self._spark)
            snapshot = _Snapshot(parent)
            try:
                for name, model in models.items():
                    save(model, snapshot.directory / name)
                # Calls on a model that has not changed share one copy.
                self._snapshots.append(next(filter(snapshot.has_same_files, _live_snapshots), snapshot))
            except BaseException:
                # A notebook keeps the traceback, and with it this frame.
                snapshot.delete()
                raise
            if self._snapshots[-1] is snapshot:
                _live_snapshots.add(snapshot)
                _delete_at_jvm_exit(self._spark, snapshot.directory)
            return self._snapshots[-1].directory


def _release_unreachable(spark: SparkSession) -> None:
    if is_connect(spark) or all(table is None for table, _ in _retained):
        return
    gc.collect()
    spark._jvm.System.gc()
    _retained[:] = [(table, snapshots) for table, snapshots in _retained if table is None or not table.refersTo(None)]


def _delete_at_jvm_exit(spark: SparkSession, directory: Path) -> None:
    """A Python process that is killed runs no finalizer, but its JVM then shuts down normally."""
    if not is_connect(spark):
        hadoop = spark._jvm.org.apache.hadoop.fs
        hadoop.FileSystem.newInstanceLocal(spark._jsc.hadoopConfiguration()).deleteOnExit(hadoop.Path(str(directory)))
