package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.manifest.StaleManifests;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.testing.CustomSchemeFileSystem;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.FileTime;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.commons.io.file.PathUtils;
import org.apache.commons.lang3.ArrayUtils;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class VerificationTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("manifests");
  private static final String COMMIT = "0123456789".repeat(4);

  @TempDir Path directory;
  private Path model;
  private Path weights;

  @BeforeEach
  void copyModel() throws IOException {
    model = directory.resolve("model");
    weights = model.resolve("model.safetensors");
    PathUtils.copyDirectory(FIXTURES.resolve("model"), model);
  }

  private static Path copyFixture(String name, Path target) throws IOException {
    Files.createDirectories(target.getParent());
    return Files.copy(FIXTURES.resolve(name), target);
  }

  /** Changes the lowest bit of the last float32, and keeps the modification time. */
  private static void flipBit(Path file) throws IOException {
    FileTime time = Files.getLastModifiedTime(file);
    byte[] content = Files.readAllBytes(file);
    content[content.length - Float.BYTES] ^= 1;
    Files.setLastModifiedTime(Files.write(file, content), time);
  }

  private static String computeSha256(Path file) throws IOException {
    return DigestUtils.sha256Hex(Files.readAllBytes(file));
  }

  private static String formatKeyOption(String name) {
    return "publicKey=" + FIXTURES.resolve(name + ".pub");
  }

  private static List<ViewRow> readView(String view, Path path, String... options) {
    return Rows.of(path, ArrayUtils.add(options, "view=" + view));
  }

  private static List<String> listKinds(Path path, String... options) {
    return Rows.formatRows(readView("findings", path, options), "kind");
  }

  private static String readMessage(Path path, String... options) {
    return Rows.formatRows(readView("summary", path, options), "message").get(0);
  }

  @Test
  void verifiesWeightsAndSidecarsAgainstChecksumList() throws IOException {
    copyFixture("SHA256SUMS", model.resolve("SHA256SUMS"));
    assertThat(readMessage(model))
        .startsWith("Clean")
        .contains("Verified 4 files against SHA256SUMS", "integrity, not origin");
    assertThat(readMessage(weights)).contains("Verified 3 files");

    String expectedDigest = computeSha256(weights);
    flipBit(weights);
    assertThat(Rows.audit(model).outcome()).isEqualTo(Outcome.FAILED);
    assertThat(readMessage(weights))
        .contains("digest_mismatch", expectedDigest, computeSha256(weights));
    assertThat(listKinds(model, "verify=false")).isEmpty();

    flipBit(weights);
    flipBit(model.resolve("docs/read me.txt"));
    assertThat(readMessage(model)).startsWith("Failed").contains("docs/read me.txt does not match");
  }

  @Test
  void readsChecksumListsOfOtherTools() throws IOException {
    String digest = computeSha256(weights);
    List<byte[]> lists =
        new ArrayList<>(
            List.of(
                ("\ufeff" + digest + " *model.safetensors\r\n")
                    .getBytes(StandardCharsets.UTF_16LE)));
    Stream.of(
            "\ufeff# Release 1\r\n\r\n"
                + digest.toUpperCase(Locale.ROOT)
                + "  .\\model.safetensors\r\n",
            "SHA256 (model.safetensors) = " + digest,
            digest + "  model/model.safetensors",
            digest + "  /build/output/model.safetensors",
            digest + "  model.safetensors\n" + "0".repeat(64) + "  SHA256SUMS\n")
        .forEach(text -> lists.add(text.getBytes(StandardCharsets.UTF_8)));
    for (byte[] list : lists) {
      Files.write(model.resolve("SHA256SUMS"), list);
      assertThat(listKinds(model)).isEmpty();
      assertThat(readMessage(model)).contains("Verified 1 file against");
    }
    Files.delete(model.resolve("SHA256SUMS"));
    Files.writeString(model.resolve("model.safetensors.sha256"), digest + "\n");
    Files.writeString(
        model.resolve("integrity.json"),
        "{\"algorithm\": \"sha256\", \"files\": {\"model.safetensors\": \"" + digest + "\"}}");
    assertThat(readMessage(model)).contains("against integrity.json, model.safetensors.sha256");
  }

  @Test
  void reportsWhatChecksumListLeavesUnverified() throws IOException {
    String configLine = computeSha256(model.resolve("config.json")) + "  config.json\n";
    Path list = Files.writeString(model.resolve("SHA256SUMS"), configLine);
    assertThat(readMessage(model)).endsWith("Not verified: docs/read me.txt, model.safetensors.");
    Map<String, String> kindsByLine =
        Map.of(
            "0".repeat(64) + "  tokenizer.json",
            "digest_mismatch",
            "0".repeat(64) + "  other.gguf",
            "unverified_file",
            "0".repeat(64) + "  model.tar.gz",
            "unverified_file",
            "0".repeat(64) + "  ./.git/config",
            "unverified_file",
            "0".repeat(64) + "  ../secret.txt",
            "unverified_file",
            "0".repeat(63) + "  model.safetensors",
            "unverified_file",
            "0".repeat(64) + "  config.json",
            "damaged_sidecar");
    for (Map.Entry<String, String> entry : kindsByLine.entrySet()) {
      Files.writeString(list, configLine + entry.getKey());
      assertThat(listKinds(model)).as(entry.getKey()).containsExactly(entry.getValue());
    }
  }

  @Test
  void reportsMissingSidecarOfModelNamedByFile() throws IOException {
    copyFixture("SHA256SUMS", model.resolve("SHA256SUMS"));
    Files.delete(model.resolve("config.json"));
    assertThat(readMessage(weights)).startsWith("Failed").contains("config.json is missing");
  }

  @Test
  void verifiesSubdirectoryWithNameOfItsParent() throws IOException {
    Path nested =
        Files.move(weights, Files.createDirectory(model.resolve("model")).resolve("w.safetensors"));
    Files.writeString(model.resolve("SHA256SUMS"), computeSha256(nested) + "  model/w.safetensors");
    flipBit(nested);
    assertThat(listKinds(model)).contains("digest_mismatch").doesNotContain("unverified_file");
  }

  @ParameterizedTest
  @CsvSource({"files, 4", "shards, 3"})
  void verifiesSignatureOfDirectory(String name, int fileCount) throws IOException {
    String key = formatKeyOption(name);
    assertThat(listKinds(model, key)).containsExactly("invalid_signature");
    Path signature = copyFixture(name + ".sig", model.resolve("model.sig"));
    Files.writeString(model.resolve(".gitattributes"), "ignored");
    assertThat(readMessage(model, key))
        .startsWith("Clean")
        .endsWith(
            "Verified "
                + fileCount
                + " files against model.sig. A signature by the public key covers each of them.");
    assertThat(readMessage(model)).contains("integrity, not origin");
    assertThat(readMessage(model, formatKeyOption("blake")))
        .contains("invalid_signature", "another key");

    Path extraFile = Files.writeString(model.resolve("docs/.hook.py"), "print()");
    assertThat(listKinds(model)).isEmpty();
    assertThat(readMessage(weights, key))
        .contains("invalid_signature", "does not cover docs/.hook.py");
    Files.delete(extraFile);

    Files.move(signature, directory.resolve("model.sig"));
    assertThat(listKinds(model, key)).isEmpty();
    flipBit(weights);
    assertThat(listKinds(model, key)).containsExactly("digest_mismatch");
    flipBit(weights);
    Files.writeString(model.resolve("config.json"), " ", StandardOpenOption.APPEND);
    assertThat(listKinds(model, key)).containsExactly("digest_mismatch");
    Files.delete(model.resolve("config.json"));
    assertThat(readMessage(model, key)).contains("config.json is missing");
    assertThat(readMessage(weights, key)).contains("config.json is missing");
  }

  @Test
  void rejectsModifiedStatement() throws IOException {
    String bundle = Files.readString(FIXTURES.resolve("files.sig"));
    String payload =
        JsonValue.load("file:" + FIXTURES.resolve("files.sig"), TestCheckpoints.ACCESS)
            .get("dsseEnvelope")
            .get("payload")
            .text();
    String statement = new String(Base64.getDecoder().decode(payload), StandardCharsets.UTF_8);
    byte[] modified = statement.replace(".github", "hook.py").getBytes(StandardCharsets.UTF_8);
    Files.writeString(
        model.resolve("model.sig"),
        bundle.replace(payload, Base64.getEncoder().encodeToString(modified)));
    assertThat(listKinds(model)).isEmpty();
    assertThat(listKinds(model, formatKeyOption("files"))).containsExactly("invalid_signature");
  }

  @Test
  void signatureOfOneFileCoversNoOther() throws IOException {
    Path file =
        copyFixture("model/model.safetensors", directory.resolve("alone/model.safetensors"));
    copyFixture("single.sig", file.resolveSibling("model.safetensors.sig"));
    assertThat(readMessage(file, formatKeyOption("single")))
        .startsWith("Clean")
        .contains("covers each");
    Files.copy(file, file.resolveSibling("other.safetensors"));
    assertThat(readView("findings", file.getParent(), formatKeyOption("single")))
        .singleElement()
        .satisfies(row ->
            assertThat(row.getString("message")).contains("does not cover other.safetensors"));
  }

  @Test
  void namesUnsupportedSignatureAndInvalidKey() throws IOException {
    copyFixture("blake.sig", model.resolve("model.sig"));
    assertThat(listKinds(model)).containsExactly("unverified_file");
    assertThat(readMessage(model, formatKeyOption("blake")))
        .contains("invalid_signature", "'blake2b' is unsupported");
    assertThatThrownBy(() -> listKinds(model, "publicKey=" + weights)).hasMessageContaining("PEM");
    assertThatThrownBy(() -> listKinds(model, formatKeyOption("files"), "verify=false"))
        .hasMessageContaining("contradict");
    assertThatThrownBy(() -> readMessage(model, formatKeyOption("files"), "base=" + model))
        .hasMessageContaining("does not apply");
    assertThatThrownBy(() -> readView("tensors", model, formatKeyOption("files")))
        .hasMessageContaining("checks no signature");
    assertThatThrownBy(
            () -> Rows.convert(model, directory.resolve("out"), formatKeyOption("files")))
        .hasMessageContaining("checks no signature");
  }

  @Test
  void distinguishesEditedDownloadFromCorruptOne() throws IOException {
    for (String name : List.of("config.json.metadata", "model.safetensors.metadata")) {
      copyFixture(name, model.resolve(".cache/huggingface/download").resolve(name));
    }
    assertThat(readMessage(model)).contains("Verified 2 files against the Hub's download metadata");
    flipBit(weights);
    Files.setLastModifiedTime(weights, FileTime.fromMillis(0));
    assertThat(listKinds(model)).containsExactly("digest_mismatch");
    Files.setLastModifiedTime(weights, FileTime.from(Instant.parse("2100-01-01T00:00:00Z")));
    assertThat(listKinds(model)).containsExactly("edited_file");
    List<String> uploadedKinds = new ArrayList<>();
    new Engine(
            new ThreadExecutor(
                CustomSchemeFileSystem.createAccess("upload"), 2, ProgressListener.NONE),
            Defaults.WITHOUT_SPARK)
        .query(List.of("other:" + model), Map.of("view", "findings"), column -> true)
        .forEach(row -> uploadedKinds.add(row.getString("kind")));
    assertThat(uploadedKinds).containsExactly("digest_mismatch");
    Files.delete(model.resolve("config.json"));
    assertThat(listKinds(model)).containsExactlyInAnyOrder("edited_file", "unverified_file");
  }

  @Test
  void verifiesHubCacheByLinksAndByTree() throws IOException {
    Path repository = directory.resolve("models--org--name");
    Path snapshot = Files.createDirectories(repository.resolve("snapshots").resolve(COMMIT));
    Map<String, String> digests = new HashMap<>();
    for (String name : List.of("config.json", "model.safetensors")) {
      digests.put(name, Files.readAllLines(FIXTURES.resolve(name + ".metadata")).get(1));
      copyFixture("model/" + name, repository.resolve("blobs").resolve(digests.get(name)));
      Files.createSymbolicLink(snapshot.resolve(name), Path.of("../../blobs", digests.get(name)));
    }
    Path alias = Files.createSymbolicLink(directory.resolve("alias"), snapshot);
    assertThat(readMessage(alias)).contains("Verified 2 files against the Hub cache");
    flipBit(snapshot.resolve("model.safetensors"));
    assertThat(listKinds(snapshot)).containsExactly("digest_mismatch");

    // Without symbolic links, as on Windows, only the tree has the digests.
    Files.copy(weights, snapshot.resolve("model.safetensors"), StandardCopyOption.REPLACE_EXISTING);
    Files.writeString(
        Files.createDirectory(repository.resolve("trees")).resolve(COMMIT + ".json"),
        """
        {"files": {"model.safetensors": {"blob_id": "%s", "lfs_sha256": "%s"}, "absent.bin": {"blob_id": "%1$s"}}}
        """
            .formatted(COMMIT, digests.get("model.safetensors")));
    assertThat(readMessage(snapshot)).startsWith("Clean").contains("Verified 2 files");
    Files.delete(repository.resolve("blobs").resolve(digests.get("config.json")));
    assertThat(readMessage(snapshot)).contains("config.json is missing");
  }

  @Test
  void loadsAndVerifiesOllamaModel() throws IOException {
    Path store = directory.resolve("store");
    PathUtils.copyDirectory(TestCheckpoints.FIXTURES.resolve("ollama"), store);
    Path manifest = store.resolve("manifests/host.example/library/tiny/latest");
    assertThat(Rows.formatRows(Rows.of(manifest, "names=hf"), "name"))
        .contains("model.norm.weight");
    assertThat(Rows.formatRows(readView("summary", store), "checkpoint", "verdict"))
        .containsExactly("file:" + manifest + " clean");
    assertThat(readMessage(manifest)).contains("Verified 4 files against the Ollama store");

    Path child = Files.move(manifest, store.resolve("blobs/sha256-" + computeSha256(manifest)));
    Path list =
        Files.writeString(
            store.resolve("list"),
            "{\"manifests\": [{\"digest\": \"sha256:%s\"}, {\"digest\": \"sha256:%s\"}]}"
                .formatted("0".repeat(64), computeSha256(child)));
    Path link =
        Files.createDirectories(store.resolve("manifests-v2/host/library/tiny")).resolve("latest");
    Files.createSymbolicLink(
        link, Files.move(list, store.resolve("blobs/sha256-" + computeSha256(list))));
    assertThat(Rows.formatRows(Rows.of(link), "name"))
        .containsExactly("output_norm.weight", "mm.0.bias");
    assertThat(readMessage(link)).contains("Verified 6 files");

    Path template = store.resolve("blobs/sha256-" + DigestUtils.sha256Hex("{{ .Prompt }}"));
    flipBit(template);
    assertThat(listKinds(link)).containsExactly("digest_mismatch");
    Files.delete(template);
    assertThat(readMessage(link)).contains(template + ": the file is missing");
  }

  @Test
  void countsFilesOfAllCheckpointsOnce() throws IOException {
    copyFixture("SHA256SUMS", model.resolve("SHA256SUMS"));
    PathUtils.copyDirectory(model, directory.resolve("second"));
    assertThat(Rows.audit(directory).text())
        .containsOnlyOnce("Verified")
        .contains("Verified 8 files");
    flipBit(weights);
    assertThat(Rows.formatRows(readView("summary", directory), "verdict"))
        .containsExactly("failed", "clean");
    assertThat(listKinds(directory, "pathGlobFilter=*.safetensors"))
        .containsExactly("digest_mismatch");
  }

  @Test
  void conversionCopiesNoManifestAndNamesStaleOnes() throws IOException {
    Path list = copyFixture("SHA256SUMS", model.resolve("SHA256SUMS"));
    Path signature = copyFixture("files.sig", model.resolve("model.sig"));
    Path output = directory.resolve("output");
    Rows.convert(model, output, "cast=float16");
    assertThat(output.resolve("SHA256SUMS")).doesNotExist();
    assertThat(listKinds(output)).isEmpty();
    assertThat(StaleManifests.describe(List.of("file:" + weights), TestCheckpoints.ACCESS))
        .satisfiesExactly(
            message -> assertThat(message).contains(list.toString()),
            message -> assertThat(message).contains(signature.toString()));
    assertThat(
            StaleManifests.describe(
                List.of("file:" + model + "/new.safetensors"), TestCheckpoints.ACCESS))
        .singleElement()
        .asString()
        .contains(signature.toString());
  }
}
