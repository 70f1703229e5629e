package io.tensorckpt.format.index;

import io.tensorckpt.io.PathUtils;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The names under which loaders look for a safetensors checkpoint.
 *
 * @param stem such as {@code model}, or with a variant, {@code diffusion_pytorch_model.fp16}
 */
public record CheckpointFileNames(String stem) {
  public static final CheckpointFileNames MODEL = new CheckpointFileNames("model");
  public static final String EXTENSION = ".safetensors";
  static final String PENDING = EXTENSION + ".pending";

  /** The stems that some loader depends on. */
  private static final Pattern KNOWN =
      Pattern.compile(
          "(model|adapter_model|diffusion_pytorch_model|open_clip_model|pytorch_lora_weights"
              + "|learned_embeds)(\\.(?:fp\\d+|bf16|ema|non_ema))?");

  /** A shard's number, with the job ID that it has until its write returns. */
  private static final String NUMBERING = "-\\d{5,}-of-\\d{5,}(-job[0-9a-f]{12}-\\d+)?";

  private static final Pattern SHARD = Pattern.compile("(?s)(.+)" + NUMBERING + "\\.safetensors");
  private static final Pattern ANY_NUMBERING = Pattern.compile(NUMBERING);

  /** Derives the stem from the name of a weights file in any format, or of its index. */
  public static CheckpointFileNames of(String fileName) {
    String name =
        ANY_NUMBERING
            .matcher(fileName)
            .replaceFirst("")
            .replaceFirst("(\\.\\w+)\\.index(\\.\\w+)?\\.json$", "$2$1");
    return new CheckpointFileNames(
        PathUtils.getStem(name)
            .replaceFirst("\\.safetensors$", "")
            .replaceFirst("^(open_clip_)?pytorch_model\\b", "$1model"));
  }

  /** Returns empty unless {@code fileName} is that of a safetensors shard. */
  public static Optional<CheckpointFileNames> ofShard(String fileName) {
    Matcher name = SHARD.matcher(fileName);
    return name.matches() ? Optional.of(new CheckpointFileNames(name.group(1))) : Optional.empty();
  }

  public static boolean isJobShard(String fileName) {
    Matcher name = SHARD.matcher(fileName);
    return name.matches() && name.group(2) != null;
  }

  public boolean isKnownToLoaders() {
    return KNOWN.matcher(stem).matches();
  }

  /** Returns whether these are the weights that the directory's {@code config.json} describes. */
  public boolean isDescribedByConfig() {
    return stem.matches("(diffusion_pytorch_|open_clip_)?model");
  }

  /** Returns whether an adapter loader expects this stem. Those loaders do not support shards. */
  public boolean isAdapter() {
    return stem.matches("adapter_model|pytorch_lora_weights|learned_embeds");
  }

  public String getSingleFileName() {
    return stem + EXTENSION;
  }

  public String getIndexFileName() {
    Matcher known = KNOWN.matcher(stem);
    return known.matches() && known.group(2) != null
        ? known.group(1) + EXTENSION + ".index" + known.group(2) + ".json"
        : stem + EXTENSION + ".index.json";
  }

  /** Returns the file name of the commit record. */
  public String getPendingFileName() {
    return stem + PENDING;
  }

  public String getShardFileName(int number, int count) {
    return String.format(Locale.ROOT, "%s-%05d-of-%05d%s", stem, number, count, EXTENSION);
  }

  /** Returns a shard name that is unique to {@code job}. */
  public String getJobShardFileName(int number, int count, String job) {
    return PathUtils.getStem(getShardFileName(number, count)) + "-" + job + "-0" + EXTENSION;
  }

  public boolean includes(String fileName) {
    return List.of(getSingleFileName(), getIndexFileName(), getPendingFileName()).contains(fileName)
        || ofShard(fileName).filter(this::equals).isPresent();
  }
}
