package io.tensorckpt.format.megatron;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.yaml.snakeyaml.LoaderOptions;
import org.yaml.snakeyaml.composer.Composer;
import org.yaml.snakeyaml.error.YAMLException;
import org.yaml.snakeyaml.nodes.MappingNode;
import org.yaml.snakeyaml.nodes.Node;
import org.yaml.snakeyaml.nodes.NodeTuple;
import org.yaml.snakeyaml.nodes.ScalarNode;
import org.yaml.snakeyaml.nodes.SequenceNode;
import org.yaml.snakeyaml.nodes.Tag;
import org.yaml.snakeyaml.parser.ParserImpl;
import org.yaml.snakeyaml.reader.StreamReader;
import org.yaml.snakeyaml.resolver.Resolver;

/** Reads the settings in {@code run_config.yaml}. It composes nodes, and constructs no object. */
final class RunConfig {
  private static final int MAX_FILE_BYTES = 1 << 20;
  private static final int MAX_LIST_ITEMS = 1024;

  private RunConfig() {}

  /** Returns the settings beside the context's file; empty if there is no such file. */
  static MegatronSettings read(HeaderContext context) throws IOException {
    Optional<StoredFile> file = context.siblings().find(MegatronFileNames.RUN_CONFIG);
    if (file.isEmpty()) {
      return MegatronSettings.NONE;
    } else if (file.get().length() > MAX_FILE_BYTES) {
      throw InvalidDataException.limitExceeded(
          "%s is too large: the limit is %d bytes", MegatronFileNames.RUN_CONFIG, MAX_FILE_BYTES);
    }
    byte[] text =
        ByteSource.of(file.get()).toArray(context.session(), 0, (int) file.get().length());
    return parse(new String(text, StandardCharsets.UTF_8));
  }

  static MegatronSettings parse(String text) {
    Map<String, Node> root = getFields(compose(text));
    Map<String, Node> model = getFields(root.get("model"));
    Map<String, Node> transformer = getFields(model.get("transformer"));
    Node unpaddedSize = getFields(root.get("tokenizer")).get("vocab_size");
    model.putAll(transformer);
    if (!transformer.isEmpty() && unpaddedSize != null) {
      model.put("vocab_size", unpaddedSize);
    }
    Map<String, String> values = new TreeMap<>();
    model.forEach((key, value) -> {
      if (MegatronSettings.isRelevant(key)) {
        values.put(key, formatValue(value));
      }
    });
    return new MegatronSettings(values);
  }

  private static @Nullable Node compose(String text) {
    LoaderOptions options = new LoaderOptions();
    options.setTagInspector(tag -> true);
    try {
      return new Composer(new ParserImpl(new StreamReader(text), options), new Resolver(), options)
          .getSingleNode();
    } catch (YAMLException | NumberFormatException e) {
      throw new InvalidDataException(
          "%s is invalid YAML: %.200s",
          MegatronFileNames.RUN_CONFIG, String.valueOf(e.getMessage()).replaceAll("\\s+", " "));
    }
  }

  /** Returns the fields that are not null; empty unless {@code node} is a mapping. */
  private static Map<String, Node> getFields(@Nullable Node node) {
    Map<String, Node> fields = new LinkedHashMap<>();
    if (node instanceof MappingNode mapping) {
      for (NodeTuple field : mapping.getValue()) {
        if (!field.getValueNode().getTag().equals(Tag.NULL)) {
          fields.put(formatScalar(field.getKeyNode()), field.getValueNode());
        }
      }
    }
    return fields;
  }

  /** A function or an object is a mapping, whose {@code _target_} names it. */
  private static String formatValue(Node node) {
    if (node instanceof SequenceNode sequence) {
      return sequence.getValue().stream()
          .limit(MAX_LIST_ITEMS)
          .map(RunConfig::formatScalar)
          .collect(Collectors.joining(", ", "[", "]"));
    }
    return formatScalar(getFields(node).getOrDefault("_target_", node));
  }

  private static String formatScalar(Node node) {
    if (!(node instanceof ScalarNode scalar)) {
      return "(object)";
    }
    return scalar.getTag().equals(Tag.BOOL)
        ? Boolean.toString(scalar.getValue().matches("(?i)true|yes|on"))
        : Formatting.abbreviateMiddle(scalar.getValue(), 200);
  }
}
