package io.tensorckpt.transform.merge;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Rewrites an {@code adapter_config.json} to describe the result of an {@link AdapterSum}. */
public final class SummedAdapterConfig {
  public static final String FILE_NAME = AdapterConfig.FILE_NAME;

  private static final Pattern FACTOR_A =
      Pattern.compile("(.+)\\.lora_(A(\\.default)?\\.weight|embedding_A)");

  /** These are written anew, or omitted so that they take PEFT's defaults. */
  private static final Set<String> REPLACED_KEYS =
      Set.of(
          "r",
          "lora_alpha",
          "rank_pattern",
          "alpha_pattern",
          "use_rslora",
          "target_modules",
          "exclude_modules",
          "layers_to_transform",
          "layers_pattern",
          "init_lora_weights",
          "eva_config");

  private SummedAdapterConfig() {}

  /**
   * Returns the config for {@code written}, or null if those tensors are not a sum of adapters.
   *
   * @param source the tensors that {@code content} describes
   * @throws InvalidDataException if {@code written} has higher ranks or more modules than {@code
   *     source}, and its scale is unknown
   */
  public static byte @Nullable [] revise(
      byte[] content, List<TensorDescriptor> source, List<TensorDescriptor> written)
      throws IOException {
    Map<String, Long> ranks = collectRanks(written);
    if (ranks.isEmpty()
        || !written.stream()
            .filter(it -> it.name().contains(LoraModule.MARKER))
            .allMatch(it -> Tag.UNIT_SCALE_LORA.isAttachedTo(it.data()))) {
      requireNoGrowth(collectRanks(source), ranks);
      return null;
    }
    Set<String> omittedKeys = new HashSet<>(REPLACED_KEYS);
    // PEFT would make the head's factors views of the embedding's, but only A includes the scale.
    if (JsonValue.parse(new ByteArrayInputStream(content), FILE_NAME)
        .get("modules_to_save")
        .items()
        .stream()
        .noneMatch(module -> AdapterConfig.isTieableModule(module.text()))) {
      omittedKeys.add("ensure_weight_tying");
    }
    return Json.write(json -> {
      Json.parse(
          new ByteArrayInputStream(content),
          FILE_NAME,
          parser -> copyFields(parser, omittedKeys, json));
      writeRanks(ranks, json);
    });
  }

  private static void copyFields(JsonParser parser, Set<String> omittedKeys, JsonGenerator json)
      throws IOException {
    while (Json.nextField(parser)) {
      if (omittedKeys.contains(parser.currentName())) {
        parser.skipChildren();
      } else {
        json.writeFieldName(parser.currentName());
        json.copyCurrentStructure(parser);
      }
    }
  }

  /** Gives each module an alpha equal to its rank, so that every scale is 1. */
  private static void writeRanks(Map<String, Long> ranks, JsonGenerator json) throws IOException {
    long maxRank = Collections.max(ranks.values());
    json.writeNumberField("r", maxRank);
    json.writeNumberField("lora_alpha", maxRank);
    for (String key : List.of("rank_pattern", "alpha_pattern")) {
      json.writeObjectFieldStart(key);
      for (Map.Entry<String, Long> module : ranks.entrySet()) {
        if (module.getValue() != maxRank) {
          json.writeNumberField(
              "^" + module.getKey().replaceAll("\\W", "\\\\$0"), module.getValue());
        }
      }
      json.writeEndObject();
    }
    json.writeArrayFieldStart("target_modules");
    for (String module : ranks.keySet()) {
      json.writeString(module);
    }
    json.writeEndArray();
  }

  private static void requireNoGrowth(Map<String, Long> sourceRanks, Map<String, Long> ranks) {
    ranks.forEach((module, rank) -> {
      long sourceRank =
          sourceRanks.getOrDefault(module, ranks.size() > sourceRanks.size() ? 0 : rank);
      if (!sourceRanks.isEmpty() && rank > sourceRank) {
        throw InvalidDataException.invalidArgument(
            "the copied %s describes rank %d for '%s', but the written tensors have rank %d. Write a sum of"
                + " adapters directly from load(), with no other DataFrame operation on its tensors",
            FILE_NAME, sourceRank, module, rank);
      }
    });
  }

  private static Map<String, Long> collectRanks(List<TensorDescriptor> tensors) {
    Map<String, Long> ranks = new LinkedHashMap<>();
    for (TensorDescriptor tensor : tensors) {
      Matcher factor = FACTOR_A.matcher(AdapterWeights.unwrapName(tensor.name()));
      if (factor.matches() && tensor.shape().rank() >= 2) {
        ranks.put(factor.group(1), tensor.shape().dim(0));
      }
    }
    return ranks;
  }
}
