package io.tensorckpt.checkpoint;

import static io.tensorckpt.testing.TestArchives.createTar;
import static io.tensorckpt.testing.TestArchives.createZip;
import static io.tensorckpt.testing.TestArchives.gzip;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.audit.Summary;
import io.tensorckpt.streaming.DirectoryPoller;
import io.tensorckpt.streaming.StreamOffset;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import java.util.zip.ZipEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarConstants;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class ArchiveOpenerTest {
  private static final Path ARCHIVES = TestCheckpoints.FIXTURES.resolve("archives");
  private static final byte[] CONFIG = "{\"hidden_size\": 12}".getBytes(UTF_8);

  @TempDir Path directory;
  private byte[] model;

  @BeforeEach
  void saveModel() throws IOException {
    Path file = directory.resolve("plain/model.safetensors");
    model = Files.readAllBytes(new SafetensorsBuilder().withTensor("weight", 1, 2).save(file));
  }

  private static TarArchiveEntry createLink(String name, byte type, String target) {
    TarArchiveEntry link = new TarArchiveEntry(name, type);
    link.setLinkName(target);
    return link;
  }

  private Path writeFile(String name, byte[] content) throws IOException {
    Files.createDirectories(directory.resolve(name).getParent());
    return Files.write(directory.resolve(name), content);
  }

  private List<String> listCheckpoints(Path path) {
    return Rows.of(path, "view=checkpoints").stream()
        .map(row -> row.getString("checkpoint").replace("file:" + directory + "/", ""))
        .toList();
  }

  private static List<String> listVerdicts(Path path) {
    return Rows.formatRows(Rows.of(path, "view=summary"), "verdict");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "pax.tar",
        "gnu.tar.gz",
        "sagemaker.tgz",
        "stored.mar",
        "deflated.zip",
        "model.safetensors.gz"
      })
  void readsValuesAndAuditsClean(String name) {
    Tensor weight =
        Objects.requireNonNull(TestCheckpoints.loadTensors(ARCHIVES.resolve(name)).get("weight"));
    assertThat(TestCheckpoints.decodeValues(weight))
        .containsExactly(IntStream.rangeClosed(1, 96).asDoubleStream().toArray());
    assertThat(listVerdicts(ARCHIVES.resolve(name))).containsExactly("clean");
  }

  @Test
  void conversionCopiesSidecarsFromArchive() throws IOException {
    byte[] tools = createZip(Map.of("tool.so", new byte[] {1, 2}), ZipEntry.DEFLATED);
    Map<String, byte[]> members =
        Map.of("./model.safetensors", model, "./config.json", CONFIG, "./tools.zip", tools);
    Path archive = writeFile("source/model.tar.gz", gzip(createTar(members)));
    writeFile("source/unrelated.txt", CONFIG);
    Rows.convert(archive, directory.resolve("out"));
    assertThat(directory.resolve("out/config.json")).hasBinaryContent(CONFIG);
    assertThat(directory.resolve("out/tools.zip")).hasBinaryContent(tools);
    assertThat(directory.resolve("out/unrelated.txt")).doesNotExist();
    assertThat(
            Rows.formatRows(
                Rows.of(archive, "view=diff", "base=" + directory.resolve("out")), "status"))
        .containsExactly("equal");
  }

  @Test
  void resolvesPathsAndGlobsInsideNestedArchives() throws IOException {
    byte[] inner = createZip(Map.of("b\\m.safetensors", model), ZipEntry.DEFLATED);
    Map<String, byte[]> members =
        Map.of(
            "a/m.safetensors",
            model,
            "inner.mar",
            inner,
            "c.pt.gz",
            gzip(model),
            ".git/m.pt",
            model);
    Path archive = writeFile("x.tgz", gzip(createTar(members)));
    assertThat(listCheckpoints(archive))
        .containsExactly(
            "x.tgz/a/m.safetensors", "x.tgz/c.pt.gz", "x.tgz/inner.mar/b/m.safetensors");
    assertThat(listCheckpoints(archive.resolve("inner.mar/*/m.*")))
        .containsExactly("x.tgz/inner.mar/b/m.safetensors");
  }

  @Test
  void checkpointWithArchiveExtensionIsOneFile() throws IOException {
    byte[] array = Files.readAllBytes(TestCheckpoints.FIXTURES.resolve("numpy/twice.npy"));
    Path arrays = writeFile("arrays.zip", createZip(Map.of("a.npy", array), ZipEntry.STORED));
    Path mixed =
        writeFile(
            "mixed.zip",
            createZip(Map.of("a.npy", array, "m.safetensors", model), ZipEntry.STORED));
    assertThat(listCheckpoints(arrays)).containsExactly("arrays.zip");
    assertThat(listCheckpoints(mixed))
        .containsExactly("mixed.zip/a.npy", "mixed.zip/m.safetensors");
  }

  @Test
  void opensZipWithOrdinaryPickle() throws IOException {
    byte[] pickle = "cos\nfork\n)R.".getBytes(UTF_8);
    Path archive =
        writeFile(
            "x.zip",
            createZip(Map.of("m/data.pkl", pickle, "m/model.safetensors", model), ZipEntry.STORED));
    assertThat(listCheckpoints(archive)).contains("x.zip/m/model.safetensors");
    writeFile("plain/extra.zip", createZip(Map.of("extra.pkl", pickle), ZipEntry.STORED));
    assertThat(Rows.formatRows(Rows.of(directory.resolve("plain"), "view=findings"), "kind"))
        .containsExactly("unsafe_pickle");
  }

  @Test
  void acceptsSlashAsNameOfRootDirectory() throws IOException {
    byte[] tar = createTar(Map.of("/", new byte[0], "model.safetensors", model));
    assertThat(listVerdicts(writeFile("x.tar", tar))).containsExactly("clean");
  }

  @Test
  void followsLinksInsideArchive() throws IOException {
    byte[] tar =
        createTar(
            Map.of(".blobs/1", model),
            createLink("a/m.safetensors", TarConstants.LF_SYMLINK, "../.blobs/1"),
            createLink("b/m.safetensors", TarConstants.LF_LINK, ".blobs/1"),
            createLink("blobs", TarConstants.LF_SYMLINK, ".blobs"),
            createLink("debug.log", TarConstants.LF_SYMLINK, "/absent/debug.log"));
    assertThat(listCheckpoints(writeFile("x.tar", tar)))
        .containsExactly("x.tar/a/m.safetensors", "x.tar/b/m.safetensors");
  }

  @ParameterizedTest
  @ValueSource(strings = {"../plain/model.safetensors", "/blob", "absent", "m.safetensors"})
  void rejectsLinkWithoutTargetInArchive(String target) throws IOException {
    byte[] tar =
        createTar(
            Map.of("blob", model), createLink("m.safetensors", TarConstants.LF_SYMLINK, target));
    Path archive = writeFile("x.tar", tar);
    assertThatThrownBy(() -> listCheckpoints(archive))
        .hasMessageContaining("x.tar: the member 'm.safetensors' is a link");
  }

  @ParameterizedTest
  @ValueSource(strings = {"../m.safetensors", "/m.safetensors", "a/../../m.safetensors"})
  void rejectsMemberPathThatEscapes(String name) throws IOException {
    for (byte[] content :
        List.of(createTar(Map.of(name, model)), createZip(Map.of(name, model), ZipEntry.STORED))) {
      Path archive = writeFile("plain/x.mar", content);
      assertThatThrownBy(() -> listCheckpoints(archive))
          .hasMessageContaining("outside the archive");
      assertThat(listVerdicts(directory.resolve("plain")))
          .containsExactlyInAnyOrder("clean", "incomplete");
    }
  }

  @Test
  void limitsNestingAndExpansion() throws IOException {
    byte[] content = createTar(Map.of("m.safetensors", model));
    for (int level = 2; level <= 4; level++) {
      content = createTar(Map.of("inner.tar", content));
    }
    Path nested = writeFile("nested.tar", content);
    assertThatThrownBy(() -> listCheckpoints(nested)).hasMessageContaining("more than 3 levels");
    Path bomb = writeFile("bomb.tgz", gzip(createTar(Map.of("zeros", new byte[5 << 20]))));
    assertThatThrownBy(() -> Rows.of(bomb, "maxExpansion=1")).hasMessageContaining("maxExpansion");
  }

  @ParameterizedTest
  @CsvSource({
    "0, model.safetensors",
    "0, notes.txt",
    "0, .hidden",
    "8, model.safetensors",
    "8, notes.txt",
    "8, .hidden"
  })
  void auditFailsOnDamagedZipMember(int method, String damagedName) throws IOException {
    SafetensorsBuilder builder = new SafetensorsBuilder();
    for (int seed = 0; seed < 3; seed++) {
      builder.withTensor("w" + seed, SafetensorsBuilder.generateGaussian(seed, 3000));
    }
    byte[] weights = Files.readAllBytes(builder.save(directory.resolve("m")));
    byte[] zip =
        createZip(
            Map.of("model.safetensors", weights, "notes.txt", CONFIG, ".hidden", CONFIG), method);
    Path archive = writeFile("x.zip", zip);
    assertThat(listVerdicts(archive)).containsExactly("clean");
    int contentStart =
        new String(zip, StandardCharsets.ISO_8859_1).indexOf(damagedName) + damagedName.length();
    zip[contentStart + (damagedName.startsWith("model") ? 20_000 : 5)] ^= 1;
    FileTime modificationTime = Files.getLastModifiedTime(archive);
    Files.setLastModifiedTime(writeFile("x.zip", zip), modificationTime);
    assertThat(listVerdicts(archive)).contains("failed");
  }

  @Test
  void auditFailsOnDamagedTar() throws IOException {
    byte[] tar = createTar(Map.of("config.json", CONFIG, "model.safetensors", model));
    byte[] wrongCrc = gzip(tar);
    wrongCrc[wrongCrc.length - 5] ^= 1;
    byte[] wrongHeader = tar.clone();
    wrongHeader[1024] ^= 1;
    byte[] zeroedHeader = tar.clone();
    Arrays.fill(zeroedHeader, 1024, 1536, (byte) 0);
    for (byte[] content : List.of(wrongCrc, wrongHeader, zeroedHeader, Arrays.copyOf(tar, 1024))) {
      writeFile("plain/x.nemo", content);
      assertThat(listVerdicts(directory.resolve("plain")))
          .containsExactlyInAnyOrder("clean", "failed");
    }
  }

  @Test
  void streamEmitsArchiveOnce() throws IOException {
    DirectoryPoller poller =
        Rows.ENGINE.createPoller(List.of(directory + "/stream"), Map.of("view", "findings"));
    StreamOffset offset = StreamOffset.START;
    for (String name : List.of("a.tgz", "b.tgz")) {
      Path archive =
          writeFile("stream/" + name, gzip(createTar(Map.of("model.safetensors", model))));
      DirectoryPoller.Batch batch = poller.poll(offset);
      assertThat(batch.checkpoints()).containsExactly("file:" + archive + "/model.safetensors");
      offset = batch.end();
      assertThat(offset.summaries()).singleElement().matches(Summary::passed);
      assertThat(poller.poll(offset).end()).isEqualTo(offset);
    }
  }
}
