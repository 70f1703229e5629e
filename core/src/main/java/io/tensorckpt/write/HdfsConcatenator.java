package io.tensorckpt.write;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileSystemLease;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.ipc.RemoteException;

/** Joins whole files with HDFS's {@code concat}, which moves their blocks in the NameNode. */
record HdfsConcatenator(FileAccess access) implements Concatenator {
  @Override
  public long getMinPartBytes() {
    return 1;
  }

  @Override
  public boolean acceptsRanges() {
    return false;
  }

  @Override
  public Optional<String> concatenate(List<Part> parts) throws IOException {
    Path target = new Path(parts.get(0).path());
    List<Path> sources = parts.stream().skip(1).map(part -> new Path(part.path())).toList();
    // concat requires one directory, and the rows of a partitioned write are staged in another.
    List<Path> foreignSources =
        sources.stream().filter(path -> !path.getParent().equals(target.getParent())).toList();
    UnaryOperator<Path> toSibling = path -> new Path(target.getParent(), path.getName());
    try (FileSystemLease lease = access.leaseFileSystem(parts.get(0).path())) {
      FileSystem fileSystem = lease.fileSystem();
      for (Path path : foreignSources) {
        HadoopOutputFileSystem.renameOrThrow(fileSystem, path, toSibling.apply(path));
      }
      try {
        fileSystem.concat(target, sources.stream().map(toSibling).toArray(Path[]::new));
        return Optional.of(parts.get(0).path());
      } catch (RemoteException refused) {
        // For example in an encryption zone. The NameNode has changed nothing.
        FileWriter.logFallback(parts.get(0).path(), refused);
        for (Path path : foreignSources) {
          HadoopOutputFileSystem.renameOrThrow(fileSystem, toSibling.apply(path), path);
        }
        return Optional.empty();
      }
    }
  }
}
