package io.tensorckpt.engine;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.codec.Overflow;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.UnknownHeaderKeys;
import io.tensorckpt.transform.cast.Cast;
import io.tensorckpt.transform.cast.StoredDtypes;
import io.tensorckpt.transform.merge.Adapter;
import io.tensorckpt.transform.merge.Sum;
import io.tensorckpt.view.ViewType;
import io.tensorckpt.write.Conversion;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.SidecarJournal;
import io.tensorckpt.write.WriteOptions;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Applies the reader's options to the checkpoints under a path, and writes the result. */
record ConversionRunner(Executor executor, Defaults defaults) {
  /**
   * @param readOptions the reader's options
   */
  Conversion.Result convert(
      String source,
      Map<String, String> readOptions,
      WriteOptions writeOptions,
      Conversion.Mode mode)
      throws IOException {
    String output = executor.access().qualify(writeOptions.path());
    return convert(
        source, readOptions, writeOptions, mode, OutputFileSystem.of(output, executor.access()));
  }

  Conversion.Result convert(
      String source,
      Map<String, String> readOptions,
      WriteOptions writeOptions,
      Conversion.Mode mode,
      OutputFileSystem fileSystem)
      throws IOException {
    Map<String, String> given =
        new HashMap<>(Map.of(Option.OVERFLOW.key(), Overflow.ERROR.toString()));
    given.putAll(readOptions);
    ReadOptions options =
        ViewType.rejectUnusedPublicKey(ReadOptions.parse(List.of(source), given, defaults));
    SidecarJournal.recover(writeOptions.path(), executor.access());
    CheckpointFinder finder = new CheckpointFinder(executor, options, MicroBatchFiles.ALL);
    DiscoveryResult found = finder.findStored(options.loaded(), path -> true);
    boolean dropsCorrupt = options.onError() == OnError.DROP;
    List<Checkpoint> kept =
        found.checkpoints().stream()
            .filter(checkpoint ->
                !dropsCorrupt || checkpoint.failure() == null || !checkpoint.failure().isCorrupt())
            .toList();
    Transforms steps = options.loaded().transforms();
    Transforms restoring =
        new Transforms(
            List.of(
                new StoredDtypes(new Options(given).find(Option.OVERFLOW).orElse(Overflow.ERROR))));
    boolean restores =
        (steps.containsStep(Adapter.class) || steps.containsStep(Sum.class))
            && !steps.containsStep(Cast.class);
    Set<String> ignoredKeys = new Options(given).find(Option.IGNORE_CONFIG_KEYS).orElse(Set.of());
    return new Conversion(
            source, found.withCheckpoints(kept), writeOptions, mode, executor, fileSystem)
        .run(
            readOptions,
            stored -> {
              UnknownHeaderKeys.requireNone(stored, ignoredKeys);
              Checkpoint changed = finder.transform(stored, options.loaded().transforms());
              return restores ? finder.transform(changed, restoring) : changed;
            });
  }
}
