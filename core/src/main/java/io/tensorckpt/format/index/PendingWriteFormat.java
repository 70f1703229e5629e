package io.tensorckpt.format.index;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.UncommittedFile;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.HashSet;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/**
 * Reads a {@link PendingWrite}. Of the files that it lists, only those that transformers would load
 * are committed: the single file if it exists, or else the index and its shards.
 */
public final class PendingWriteFormat extends FormatReader {
  public PendingWriteFormat() {
    super(UncommittedFile.FORMAT);
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return fileName.endsWith(CheckpointFileNames.PENDING);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return mayReferenceOtherFiles(context.file().name()) && context.readHeadText().startsWith("{");
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    context.limits().checkHeaderBytes(context.file().length());
    PendingWrite write = PendingWrite.parse(context.openInput(context.bytes()));
    String record = context.file().name();
    Set<String> committedFiles =
        listCommittedFiles(
            context,
            new CheckpointFileNames(
                record.substring(0, record.lastIndexOf(CheckpointFileNames.PENDING))));
    if (committedFiles.isEmpty()) {
      // The old shards without an index remain the checkpoint until the write commits.
      committedFiles.addAll(write.replaced().keySet());
    }
    context.output().addUncommittedFile(new UncommittedFile(record, ""));
    Stream.of(write.replaced(), write.added())
        .flatMap(files -> files.entrySet().stream())
        .filter(file -> !committedFiles.contains(file.getKey()))
        .forEach(file ->
            context
                .output()
                .addUncommittedFile(UncommittedFile.ofLength(file.getKey(), file.getValue())));
    return context.output().build();
  }

  private static Set<String> listCommittedFiles(HeaderContext context, CheckpointFileNames names)
      throws IOException {
    Set<String> indexed = new HashSet<>();
    Optional<StoredFile> index = context.siblings().find(names.getIndexFileName());
    if (index.isPresent()) {
      indexed.add(names.getIndexFileName());
      try {
        indexed.addAll(ShardIndexFormat.readShardMap(context, index.get()).keySet());
      } catch (InvalidDataException e) {
        // Report the corrupt index, and treat no file beside it as uncommitted.
        throw FileReadException.of(index.get().path(), e);
      }
    }
    boolean hasSingle = context.siblings().find(names.getSingleFileName()).isPresent();
    return hasSingle && !indexed.contains(names.getSingleFileName())
        ? new HashSet<>(Set.of(names.getSingleFileName()))
        : indexed;
  }
}
