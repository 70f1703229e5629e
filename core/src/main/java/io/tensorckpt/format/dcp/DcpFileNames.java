package io.tensorckpt.format.dcp;

import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The file names of PyTorch Distributed Checkpoint, in its own format and in safetensors. */
public final class DcpFileNames {
  public static final String METADATA = ".metadata";
  public static final String RANK_METADATA_GLOB = "__*.metadata";
  public static final String SAFETENSORS_GLOB = "shard-*-model-*.safetensors";

  /** The subdirectory for the ranks' safetensors files, when they are consolidated afterwards. */
  public static final String SHARD_DIRECTORY = "sharded";

  private static final Pattern RANK_METADATA = Pattern.compile("__\\d+\\.metadata");
  private static final Pattern SAFETENSORS =
      Pattern.compile("shard-(\\d{1,9})-model-(\\d{1,9})-of-(\\d{1,9})\\.safetensors");
  private static final Pattern CONSOLIDATED =
      Pattern.compile("model(-.*)?\\.safetensors(\\.index\\.json)?");

  /** The fields of {@code shard-RANK-model-FILE_NUMBER-of-FILE_COUNT.safetensors}, each from 1. */
  public record SafetensorsName(int rank, int fileNumber, int fileCount) {}

  private DcpFileNames() {}

  /** Returns whether it is one rank's metadata, which a save without collectives writes. */
  public static boolean isRankMetadata(String fileName) {
    return fileName.endsWith(METADATA) && RANK_METADATA.matcher(fileName).matches();
  }

  public static Optional<SafetensorsName> parseSafetensorsName(String fileName) {
    Matcher name = SAFETENSORS.matcher(fileName);
    return name.matches()
        ? Optional.of(
            new SafetensorsName(
                Integer.parseInt(name.group(1)),
                Integer.parseInt(name.group(2)),
                Integer.parseInt(name.group(3))))
        : Optional.empty();
  }

  /** Returns whether consolidation writes a file of this name above {@link #SHARD_DIRECTORY}. */
  public static boolean isConsolidatedFile(String fileName) {
    return CONSOLIDATED.matcher(fileName).matches();
  }
}
