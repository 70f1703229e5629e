package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.io.FileReadException;
import java.io.IOException;
import java.security.PrivilegedAction;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.security.UserGroupInformation;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Finding files on HDFS and S3. */
class RemotePathsTest {
  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#remote")
  void supportsSpecialCharactersInPathsAndGlobs(StorageLocation location) throws IOException {
    // HDFS has no colons.
    String name =
        "\u0131\u015f\u0131k 50%25+[1]{a}#" + (location.equals(Servers.S3) ? "12:00" : "");
    StorageLocation directory = location.child("names").child(name);
    directory.child(name + "-00001-of-00002.safetensors").writeModel(2, 8, 1);
    directory.child(name + "-00002-of-00002.safetensors").writeModel(0, 0, 1);
    StorageLocation checkpoint =
        new StorageLocation(discover(directory).get(0).path(), location.options());
    for (StorageLocation path :
        List.of(directory, checkpoint, directory.child("*"), location.child("names/*/*"))) {
      assertThat(discover(path))
          .as(path.path())
          .singleElement()
          .returns(checkpoint.path(), Checkpoint::path)
          .returns(2, found -> found.tensors().size());
    }
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#remote")
  void listsAllPages(StorageLocation location) throws IOException {
    StorageLocation directory =
        location.child("pages").withOptions(Map.of("fs.s3a.paging.maximum", "2"));
    for (int i = 0; i < 7; i++) {
      directory.child(i + ".safetensors").writeModel(1, 8, i);
    }
    assertThat(discover(directory)).hasSize(7);
    assertThat(discover(directory.child("*.safetensors"))).hasSize(7);
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#remote")
  void acceptsRootWithoutTrailingSlash(StorageLocation location) throws IOException {
    location.child("rooted.safetensors").writeModel(1, 8, 1);
    String root = location.path().replace("/models", "");
    assertThat(
            location
                .createAccess()
                .listFiles(location.createAccess().qualify(root), "models"::equals))
        .anyMatch(file -> file.path().equals(location.path() + "/rooted.safetensors"));
  }

  @Test
  void reportsPermissionErrorsExceptForHiddenPaths() throws IOException {
    StorageLocation directory = Servers.HDFS.child("forbidden");
    directory.child("open.safetensors").writeModel(1, 8, 1);
    directory.child(".Trash/old.safetensors").writeModel(1, 8, 1);
    restrictToOwner(directory.child(".Trash"));
    restrictToOwner(directory.child("private.safetensors").writeModel(1, 8, 1));
    List<Checkpoint> found = discoverAsGuest(directory);
    assertThat(found.get(0).tensors()).hasSize(1);
    assertThat(found.get(1).failure())
        .hasMessageContaining("private.safetensors: permission denied")
        .returns(false, failure -> ((FileReadException) failure).isCorrupt());

    directory.child("team/model.safetensors").writeModel(1, 8, 1);
    restrictToOwner(directory.child("team"));
    found = discoverAsGuest(directory);
    assertThat(found).hasSize(3);
    assertThat(found.get(0).tensors()).hasSize(1);
    assertThat(found.get(2).failure())
        .hasMessageContaining("team: permission denied")
        .returns(false, failure -> ((FileReadException) failure).isCorrupt());
    assertThatThrownBy(() -> discoverAsGuest(directory.child("team")))
        .hasMessageContaining("team: permission denied");
  }

  @ParameterizedTest
  @ValueSource(strings = {"*", "*/model.safetensors", "*/*.safetensors"})
  void globReportsPermissionErrorAndContinues(String glob) throws IOException {
    StorageLocation directory = Servers.HDFS.child("shared-" + glob.length());
    directory.child("mine/model.safetensors").writeModel(1, 8, 1);
    directory.child("team/model.safetensors").writeModel(1, 8, 1);
    restrictToOwner(directory.child("team"));
    List<Checkpoint> found = discoverAsGuest(directory.child(glob));
    assertThat(found).hasSize(2);
    assertThat(found.get(0).tensors()).hasSize(1);
    assertThat(found.get(1).failure()).hasMessageContainingAll("/team", "permission denied");
  }

  private static void restrictToOwner(StorageLocation location) throws IOException {
    Servers.DFS.getFileSystem().setPermission(new Path(location.path()), new FsPermission("700"));
  }

  private static List<Checkpoint> discoverAsGuest(StorageLocation location) {
    return UserGroupInformation.createUserForTesting("guest", new String[] {"guests"})
        .doAs((PrivilegedAction<List<Checkpoint>>) () -> discover(location));
  }

  private static List<Checkpoint> discover(StorageLocation location) {
    return CheckpointDiscovery.discover(List.of(location.path()), location.createAccess())
        .checkpoints();
  }
}
