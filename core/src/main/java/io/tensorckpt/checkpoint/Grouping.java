package io.tensorckpt.checkpoint;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.StoredFile;
import java.util.List;
import java.util.function.Function;

/**
 * A rule that forms checkpoints from the files of one discovery.
 *
 * <p>Discovery creates one instance from each of {@link #FACTORIES}, offers every candidate file to
 * them in that order, and assigns it to the first that {@link #accepts accepts} it. An instance is
 * used by one thread, for one discovery. It owns no resources, and closes any session that it
 * opens.
 *
 * <p>A new rule needs an entry in {@link #FACTORIES}, and a case in {@link #listPossiblePaths}.
 */
interface Grouping {
  /**
   * The inputs of every rule.
   *
   * @param listing the listed files, and how the user's paths matched them
   * @param headers the parsed headers of the candidates and of the parts that they reference
   * @param candidates the selected files that no other file references
   * @param configs reads the configs beside the files
   */
  record Context(
      FileListing listing,
      HeaderLoader headers,
      List<FileScanResult> candidates,
      ConfigFiles configs) {}

  /** In order of precedence. The last rule accepts every file that is not a sidecar. */
  List<Function<Context, Grouping>> FACTORIES =
      List.of(
          PaddleVariableGrouping::new,
          RankGrouping::new,
          NumberedShardGrouping::new,
          EntryFileGrouping::new);

  /**
   * Predicts a file's checkpoint from its name, so that a filter on the checkpoint's path can skip
   * the file without opening it. A rule must return no other path, except the file's own.
   *
   * @param file any listed file
   * @return the possible paths, at least one; files of one checkpoint have the same first path
   */
  static List<String> listPossiblePaths(StoredFile file) {
    return RankSet.of(file)
        .map(RankSet::listPaths)
        .or(() -> NumberedShardGrouping.findGlob(file).map(List::of))
        .orElseGet(() -> PaddleVariableGrouping.listVariablePaths(file));
  }

  /**
   * Decides whether this rule is responsible for a file. Performs no I/O and has no side effects.
   *
   * @param file a candidate that no earlier rule accepted; it may be corrupt
   * @param isSidecar whether discovery skips the file if no rule accepts it
   * @return true to receive {@code file} in {@link #buildCheckpoints}
   */
  boolean accepts(FileScanResult file, boolean isSidecar);

  /**
   * Forms the checkpoints. Called at most once, after all candidates were offered. It may read
   * configs and a few bytes of each file. It does not throw for a corrupt, missing or inconsistent
   * file, but returns a checkpoint with a {@link Checkpoint#failure}.
   *
   * @param files the accepted files; not empty
   * @param sidecars the files that no rule accepted; must not be modified
   * @return the checkpoints, in any order. Loading the path of one yields that checkpoint alone.
   *     Each accepted file is in at least one, unless another checkpoint holds the same weights
   */
  List<Checkpoint> buildCheckpoints(List<FileScanResult> files, List<FileScanResult> sidecars);
}
