package io.tensorckpt.io;

import static io.tensorckpt.testing.CustomSchemeFileSystem.createAccess;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.CustomSchemeFileSystem;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FileSystemLeaseTest {
  @Test
  void closesIdleClientsButNotLeasedOnes(@TempDir Path directory) throws IOException {
    String file = "other:" + Files.writeString(directory.resolve("file"), "text");
    try (FileSystemLease lease = createAccess("held").leaseFileSystem(file)) {
      for (int token = 0; token < 3 * FileSystemLease.MAX_IDLE; token++) {
        assertThat(createAccess("token " + token).findFile(file)).isPresent();
      }
      assertThat(CustomSchemeFileSystem.OPEN_COUNT).hasValue(FileSystemLease.MAX_IDLE + 1);
      try (FileSystemLease secondLease = createAccess("held").leaseFileSystem(file);
          InputStream in = secondLease.fileSystem().open(new org.apache.hadoop.fs.Path(file))) {
        assertThat(secondLease.fileSystem()).isSameAs(lease.fileSystem());
        assertThat(in).hasContent("text");
      }
    }
  }
}
