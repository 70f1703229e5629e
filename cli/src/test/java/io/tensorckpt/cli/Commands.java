package io.tensorckpt.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.JsonValue;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Runs the command in this JVM. */
final class Commands {
  record Output(String out, String err) {
    List<JsonValue> parseJsonLines() throws IOException {
      List<JsonValue> rows = new ArrayList<>();
      for (String line : out.lines().toList()) {
        rows.add(
            JsonValue.parse(
                new ByteArrayInputStream(line.getBytes(StandardCharsets.UTF_8)), "a row"));
      }
      return rows;
    }
  }

  private Commands() {}

  static Output runExpecting(int status, Object... arguments) {
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();
    String[] words = Stream.of(arguments).map(Object::toString).toArray(String[]::new);
    assertThat(Main.run(new PrintWriter(out), new PrintWriter(err), words))
        .as("%s%s", out, err)
        .isEqualTo(status);
    return new Output(out.toString(), err.toString());
  }
}
