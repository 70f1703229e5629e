package io.tensorckpt.format;

import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The immutable result of reading one file's header.
 *
 * @param tensors the tensor descriptors, with unique names
 * @param entries the key-value entries; empty unless they were requested
 * @param opaqueValues by key, the content that is neither a tensor nor shown in full by an entry;
 *     empty unless entries were requested
 * @param referencedFiles the other files that belong to this checkpoint, including the parts
 * @param parts the referenced files whose own headers must be read
 * @param missingPaths the paths of the parts that do not exist
 * @param uncommittedFiles the sibling files that are neither checkpoints nor parts of this one
 * @param shardPlacements by tensor name, the position of a rank's shard in the full tensor
 * @param zeroLayout the DeepSpeed ZeRO partitioning that the file records, if any
 * @param nameMapper the mapping for {@code names=hf}, if the format has one
 * @param unknownKeys the header keys that are set and may change the meaning of the weights
 * @param skipReason why a directory scan skips this readable file, or null if it does not
 * @param mergesWithDirectory whether all files of the directory with this flag form one checkpoint
 * @param pickleGlobals the qualified names that the file's pickles import, except data constructors
 */
public record FileMetadata(
    List<TensorDescriptor> tensors,
    List<MetadataEntry> entries,
    Map<String, ByteSource> opaqueValues,
    List<StoredFile> referencedFiles,
    List<Part> parts,
    List<String> missingPaths,
    List<UncommittedFile> uncommittedFiles,
    Map<String, Placement> shardPlacements,
    @Nullable ZeroLayout zeroLayout,
    @Nullable HuggingFaceNameMapper nameMapper,
    List<String> unknownKeys,
    @Nullable String skipReason,
    boolean mergesWithDirectory,
    List<String> pickleGlobals)
    implements Serializable {
  /** Creates the empty metadata of a file whose header was not read. */
  public FileMetadata() {
    this(
        List.of(), List.of(), Map.of(), List.of(), List.of(), List.of(), List.of(), Map.of(), null,
        null, List.of(), null, false, List.of());
  }

  /**
   * Another file of the checkpoint, which has a header of its own.
   *
   * @param names the tensors to take from {@code file}, or null for all
   */
  public record Part(StoredFile file, @Nullable List<String> names) implements Serializable {}
}
