package io.tensorckpt.format;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Accumulates one file's {@link FileMetadata} and enforces the {@link Limits} on it. */
public final class FileMetadataBuilder {
  private final StoredFile file;
  private final Limits limits;
  private final boolean areEntriesRequested;
  private final List<TensorDescriptor> tensors = new ArrayList<>();
  private final Set<String> tensorNames = new HashSet<>();
  private final List<MetadataEntry> entries = new ArrayList<>();
  private final Map<String, ByteSource> opaqueValues = new LinkedHashMap<>();
  private final Map<String, StoredFile> referencedFiles = new LinkedHashMap<>();
  private final List<FileMetadata.Part> parts = new ArrayList<>();
  private final List<String> missingPaths = new ArrayList<>();
  private final List<UncommittedFile> uncommittedFiles = new ArrayList<>();
  private final Map<String, Placement> shardPlacements = new HashMap<>();
  private final Set<String> pickleGlobals = new LinkedHashSet<>();
  private @Nullable ZeroLayout zeroLayout;
  private @Nullable HuggingFaceNameMapper nameMapper;
  private List<String> unknownKeys = List.of();
  private @Nullable String skipReason;
  private boolean mergesWithDirectory;
  private long storedBytes;
  private long tensorBytes;

  FileMetadataBuilder(StoredFile file, Limits limits, boolean areEntriesRequested) {
    this.file = file;
    this.limits = limits;
    this.areEntriesRequested = areEntriesRequested;
    this.storedBytes = file.length();
  }

  /** Adds a tensor whose data is in the file itself. */
  public void addTensor(String name, DType dtype, Shape shape, ByteSource data) {
    addTensor(name, dtype, shape, data, file);
  }

  /**
   * Adds a tensor whose data is in {@code dataFile}: the file itself or a referenced file.
   *
   * @throws InvalidDataException if {@code name} is a duplicate, if the length of {@code data} does
   *     not match {@code dtype} and {@code shape}, or if a limit is exceeded
   */
  public void addTensor(
      String name, DType dtype, Shape shape, ByteSource data, StoredFile dataFile) {
    try {
      addTensor(new TensorDescriptor(name, dtype, shape, data, dataFile));
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    }
  }

  /** Adds {@code tensor}, or throws if its name is a duplicate or a limit is exceeded. */
  public void addTensor(TensorDescriptor tensor) {
    limits.checkTensorCount(tensors.size() + 1L);
    if (!tensorNames.add(tensor.name())) {
      throw new InvalidDataException("two tensors are named '%s'", tensor.name());
    }
    tensors.add(tensor);
    tensorBytes += Math.min(tensor.data().length(), Long.MAX_VALUE - tensorBytes);
    limits.checkExpansion(tensorBytes, storedBytes);
  }

  public int getTensorCount() {
    return tensors.size();
  }

  /** Returns {@code name}, with a suffix such as {@code #2} if a tensor already has that name. */
  public String makeUniqueName(String name) {
    return UniqueNames.makeUnique(name, tensorNames::contains);
  }

  /** Adds a row of the {@code metadata} view. Does nothing unless entries were requested. */
  public void addEntry(String key, String type, String value) {
    if (areEntriesRequested) {
      entries.add(new MetadataEntry(key, type, value));
    }
  }

  /** Adds content that only a diff reads. Does nothing unless entries were requested. */
  public void addOpaqueValue(String key, ByteSource content) {
    if (areEntriesRequested) {
      opaqueValues.put(
          opaqueValues.containsKey(key) ? key + "#" + opaqueValues.size() : key, content);
    }
  }

  /** Assigns {@code sibling} to this checkpoint, so that it is not one of its own. Returns it. */
  public StoredFile addReferencedFile(StoredFile sibling) {
    if (!sibling.path().equals(file.path())
        && referencedFiles.put(sibling.path(), sibling) == null) {
      storedBytes += sibling.length();
    }
    return sibling;
  }

  /** References {@code part}, in any format, and takes {@code names} from it, or all for null. */
  public void addPart(StoredFile part, @Nullable List<String> names) {
    parts.add(new FileMetadata.Part(addReferencedFile(part), names));
  }

  /** Records a part that does not exist. The checkpoint fails, but its other parts are read. */
  public void addMissingFile(String relativePath) {
    missingPaths.add(PathUtils.resolve(file.parentDirectory(), relativePath));
  }

  /** Excludes a sibling from discovery without assigning it to this checkpoint. */
  public void addUncommittedFile(UncommittedFile uncommittedFile) {
    limits.checkTensorCount(uncommittedFiles.size());
    uncommittedFiles.add(uncommittedFile);
  }

  /** Sets whether this file forms one checkpoint with the directory's other such files. */
  public void setMergesWithDirectory(boolean mergesWithDirectory) {
    this.mergesWithDirectory = mergesWithDirectory;
  }

  /** Makes a directory scan skip this file. It is still read if its path is given. */
  public void markSkipped(String reason) {
    skipReason = reason;
  }

  /** Sets the mapping for {@code names=hf}, which also applies to the tensors of the parts. */
  public void setNameMapper(HuggingFaceNameMapper nameMapper) {
    this.nameMapper = nameMapper;
  }

  /** Sets the header keys that leave the weights undecoded, unless the user ignores them. */
  public void setUnknownKeys(List<String> unknownKeys) {
    this.unknownKeys = List.copyOf(unknownKeys);
  }

  /** Records the position of this file's shard in a tensor that several ranks hold. */
  public void setShardPlacement(String tensorName, Placement placement) {
    shardPlacements.put(tensorName, placement);
  }

  public void setZeroLayout(@Nullable ZeroLayout zeroLayout) {
    this.zeroLayout = zeroLayout;
  }

  /** Records a class or function that loading the file in Python would import. */
  public void addPickleGlobal(String qualifiedName) {
    pickleGlobals.add(qualifiedName);
  }

  /** Returns an immutable snapshot of what was added. */
  public FileMetadata build() {
    return new FileMetadata(
        List.copyOf(tensors),
        List.copyOf(entries),
        Collections.unmodifiableMap(new LinkedHashMap<>(opaqueValues)),
        List.copyOf(referencedFiles.values()),
        List.copyOf(parts),
        List.copyOf(missingPaths),
        List.copyOf(uncommittedFiles),
        Collections.unmodifiableMap(new HashMap<>(shardPlacements)),
        zeroLayout,
        nameMapper,
        unknownKeys,
        skipReason,
        mergesWithDirectory,
        List.copyOf(pickleGlobals));
  }
}
