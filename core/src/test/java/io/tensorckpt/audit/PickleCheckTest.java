package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.apache.commons.io.file.PathUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The pickles are written as opcodes, and are only parsed. */
class PickleCheckTest {
  private static final String PROTOCOL = "\u0080\2";

  @TempDir Path directory;

  /** Returns the opcodes that call {@code global}, a module and a name, and leave the result. */
  private static String formatCall(String global, String arguments) {
    return "c" + global.replace(' ', '\n') + "\n(" + arguments + "tR";
  }

  private List<String> listKinds(String fileName, String opcodes) throws IOException {
    Files.writeString(directory.resolve(fileName), opcodes, StandardCharsets.ISO_8859_1);
    SafetensorsBuilder.ofNames("w").save(directory.resolve("model.safetensors"));
    return Rows.formatRows(Rows.of(directory, "view=findings"), "kind");
  }

  @Test
  void pickledModelWithoutTensorsIsNotAudited() throws IOException {
    assertThat(listKinds("model.pkl", PROTOCOL + "(Vthreshold\nK\3d."))
        .containsExactly("not_audited");
    assertThat(listKinds("model.pkl", PROTOCOL + "}.")).containsExactly("not_audited");
  }

  /** A chunk keeps its length, which {@code .metadata} records. */
  @ParameterizedTest
  @ValueSource(strings = {"__0_0.distcp", ".metadata"})
  void findsCallInPicklesOfDistributedCheckpoint(String fileName) throws IOException {
    PathUtils.copyDirectory(TestCheckpoints.FIXTURES.resolve("dcp/two_ranks"), directory);
    Path file = directory.resolve(fileName);
    String content = Files.readString(file, StandardCharsets.ISO_8859_1);
    String modified =
        fileName.endsWith("distcp")
            ? content.replace("ccollections\nOrderedDict\n", "csubprocess\ncheck_output\n")
            : content.substring(0, content.length() - 1) + formatCall("os system", "") + "0.";
    Files.writeString(file, modified, StandardCharsets.ISO_8859_1);
    assertThat(Rows.formatRows(Rows.of(directory, "view=findings"), "kind"))
        .contains("unsafe_pickle");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "posix system",
        "__builtin__ eval",
        "subprocess Popen",
        "torch serialization.os.getenv",
        "builtins exec.__call__",
        "builtins __import__",
        "pickle loads",
        "torch.hub load",
        "dill._dill _create_code",
        "io open",
        "commands check_output",
        "torch.serialization os",
        "transformers.trainer torch.load",
        "dill._dill _import_module",
        "torch._dynamo.guards GuardBuilder.get"
      })
  void reportsCallThatRunsCode(String global) throws IOException {
    assertThat(listKinds("extra.pkl", PROTOCOL + formatCall(global, "Vtrue\n") + "."))
        .containsExactly("unsafe_pickle");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "code.model Net",
        "posix stat_result",
        "project.system Config",
        "torch.nn.modules.linear Linear",
        "project.eval Metrics"
      })
  void notesOtherClasses(String global) throws IOException {
    assertThat(listKinds("extra.pkl", PROTOCOL + formatCall(global, "") + "."))
        .containsExactly("pickled_class");
  }

  @Test
  void acceptsDataConstructors() throws IOException {
    assertThat(listKinds("extra.pkl", PROTOCOL + formatCall("collections OrderedDict", "") + "."))
        .isEmpty();
    assertThat(Rows.of(TestCheckpoints.FIXTURES.resolve("dcp"), "view=findings"))
        .noneMatch(row -> row.getString("kind").contains("pickle"));
  }

  @Test
  void acceptsEvalThatPaddleWritesForStaticTensor() throws IOException {
    String call = formatCall("builtins eval", "Vdata\n}Vdata\nNs");
    assertThat(listKinds("extra.pkl", PROTOCOL + call + "0N.")).isEmpty();
    String indirectCall = formatCall("functools partial", "cbuiltins\neval\n");
    assertThat(listKinds("extra.pkl", PROTOCOL + indirectCall + ".")).contains("unsafe_pickle");
  }

  @Test
  void distinguishesBoundMethodFromLookupOfCode() throws IOException {
    assertThat(
            listKinds("extra.pkl", PROTOCOL + formatCall("builtins getattr", "NVforward\n") + "."))
        .containsExactly("pickled_class");
    assertThat(
            listKinds(
                "extra.pkl", PROTOCOL + formatCall("builtins getattr", "NV__globals__\n") + "."))
        .contains("unsafe_pickle");
  }

  @Test
  void findsIndirectCallOfNestedLoadOrLookup() throws IOException {
    String call = formatCall("os system", "Vtrue\n") + ".";
    String payload = "C" + (char) call.length() + call;
    for (String opcodes :
        List.of(
            formatCall("torch storage._load_from_bytes", payload),
            formatCall(
                "torch._tensor _rebuild_from_type_v2",
                "ctorch.storage\n_load_from_bytes\nctorch\nTensor\n(" + payload + "t}"),
            "cbuiltins\neval\n" + formatCall("project compute_arguments", "Vdata\n") + "R",
            formatCall("builtins getattr.__call__", "NV__globals__\n"),
            formatCall("functools partial", "cbuiltins\ngetattr\n"))) {
      assertThat(listKinds("extra.pkl", PROTOCOL + opcodes + "0N."))
          .as(opcodes)
          .contains("unsafe_pickle");
    }
  }

  @Test
  void rejectsEmbeddedPickleInAnotherEncoding() throws IOException {
    String load =
        formatCall("torch.storage _load_from_bytes", formatCall("_codecs encode", "VN.\nVcp037\n"));
    assertThat(listKinds("extra.pkl", PROTOCOL + load + "0N.")).containsExactly("unreadable");
  }

  @Test
  void inspectsOrReportsPickleWithoutSignature() throws IOException {
    for (String opcodes :
        List.of(
            "(S'true'\nios\nsystem\n.", "cos\nsystem\n(X\1\0\0\0:tR.", "\u0080\1cos\nfork\n)R.")) {
      assertThat(listKinds("extra.pkl", opcodes)).as(opcodes).containsExactly("unsafe_pickle");
    }
    assertThat(listKinds("extra.pkl", "I5\n.")).isEmpty();
    String zlibHeader = "x\u009c";
    assertThat(listKinds("extra.pkl", zlibHeader)).containsExactly("not_audited");
  }

  @ParameterizedTest
  @ValueSource(strings = {"a/data.pkl", "a/DATA.PKL", "b/data.pkl"})
  void rejectsTorchArchiveWithSecondRootPickle(String secondName) throws IOException {
    ByteArrayOutputStream zip = new ByteArrayOutputStream();
    try (ZipOutputStream out = new ZipOutputStream(zip)) {
      for (String name : List.of("a/data.pkl", "a/renamed1")) {
        out.putNextEntry(new ZipEntry(name));
        out.write("}.".getBytes(StandardCharsets.US_ASCII));
      }
    }
    // The JDK refuses to write a duplicate name.
    String content = zip.toString(StandardCharsets.ISO_8859_1).replace("a/renamed1", secondName);
    assertThat(listKinds("training_args.bin", content)).containsExactly("unreadable");
  }

  @Test
  void findsCallInTextTruncatedAndEmbeddedPickles() throws IOException {
    String call = formatCall("os system", "Vtrue\n");
    String embedded =
        formatCall("torch.storage _load_from_bytes", "C" + (char) (call.length() + 1) + call + ".");
    for (String opcodes : List.of(call + ".", PROTOCOL + call, PROTOCOL + embedded + "0N.")) {
      assertThat(listKinds("extra.pkl", opcodes)).as(opcodes).contains("unsafe_pickle");
      assertThat(listKinds("pytorch_model.bin", opcodes))
          .filteredOn("unsafe_pickle"::equals)
          .hasSize(2);
      Files.delete(directory.resolve("pytorch_model.bin"));
    }
  }
}
