package io.tensorckpt.format.jax;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class MissingChunkTest {
  @TempDir Path directory;

  @Test
  void rejectsMissingChunkOfArrayWithoutFillValue() throws IOException {
    writeFirstOfTwoChunks("null", "");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContainingAll("'w'", "chunk at [2] is missing");
  }

  @Test
  void rejectsMissingChunkIfMetadataDeclaresAllChunksStored() throws IOException {
    writeFirstOfTwoChunks("7", ", \"store_array_data_equal_to_fill_value\": true");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContainingAll("'w'", "chunk at [2] is missing");
  }

  @Test
  void readsOmittedChunkAsExplicitFillValue() throws IOException {
    writeFirstOfTwoChunks("7", "");
    assertThat(
            TestCheckpoints.decodeValues(
                Objects.requireNonNull(TestCheckpoints.loadTensors(directory).get("w"))))
        .containsExactly(1, 2, 7, 7);
  }

  private void writeFirstOfTwoChunks(String fillValue, String extraMetadata) throws IOException {
    Files.writeString(
        directory.resolve("_METADATA"),
        """
        {"tree_metadata": {"('w',)": {"key_metadata": [{"key": "w"}],
          "value_metadata": {"value_type": "jax.Array"}}}%s}
        """
            .formatted(extraMetadata));
    Path array = Files.createDirectory(directory.resolve("w"));
    Files.writeString(
        array.resolve(".zarray"),
        """
        {"zarr_format": 2, "shape": [4], "chunks": [2], "dtype": "|i1", "order": "C",
          "compressor": null, "filters": null, "fill_value": %s}
        """
            .formatted(fillValue));
    Files.write(array.resolve("0"), new byte[] {1, 2});
  }
}
