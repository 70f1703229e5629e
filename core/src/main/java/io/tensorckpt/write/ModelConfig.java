package io.tensorckpt.write;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import io.tensorckpt.transform.merge.SummedAdapterConfig;
import io.tensorckpt.transform.quant.QuantizationConfig;
import io.tensorckpt.transform.quant.QuantizedWeight;
import io.tensorckpt.transform.quant.Rescaling;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.OptionalLong;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Revises a Hugging Face model's config files to match the weights that a write produces. */
final class ModelConfig {
  static final String NAME = QuantizationConfig.MODEL_CONFIG;
  static final List<String> NAMES =
      Stream.concat(
              Stream.of(NAME, SummedAdapterConfig.FILE_NAME),
              QuantizationConfig.SEPARATE_FILES.stream())
          .toList();

  /** The prefix that hides a key or a file from loaders, while preserving its content. */
  static final String ORIGINAL = "original_";

  private static final Set<String> DTYPE_KEYS = Set.of("dtype", "torch_dtype");
  private static final Set<DType> DTYPES =
      Set.of(DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.FLOAT64);

  /**
   * These scale their logits if the config is tied, so it must stay so. transformers 5 does not tie
   * tensors that differ.
   */
  private static final Pattern MODEL_TYPES_SCALED_BY_TIE =
      Pattern.compile("(m|um|long)?t5|switch_transformers|pop2piano|udop");

  /** Replaces the bytes in {@code [from, to)} with {@code text}. */
  private record Edit(int from, int to, String text) {}

  private final List<TensorDescriptor> source;
  private final List<TensorDescriptor> written;
  private final boolean hasUntiedHead;
  private final OptionalLong newLabelCount;
  private final Map<String, String> newValues = new HashMap<>();
  private final boolean isUnquantized;
  private final boolean wasDecoded;
  private boolean needsRuntimeTransform;
  private final @Nullable DType newDtype;

  ModelConfig(List<TensorDescriptor> source, List<TensorDescriptor> written) {
    isUnquantized = !written.isEmpty() && QuantizedWeight.findAll(written).isEmpty();
    this.source = source;
    this.written = written;
    hasUntiedHead = hasUntiedHead(source, written);
    // A quantized classifier's stored shape is not its label count.
    newLabelCount =
        isUnquantized ? ClassifierLabels.findChangedCount(source, written) : OptionalLong.empty();
    wasDecoded = isUnquantized && !QuantizedWeight.findAll(source).isEmpty();
    DType sourceDtype = findDominantDtype(source);
    DType writtenDtype = findDominantDtype(written);
    newDtype =
        (sourceDtype != null || wasDecoded) && writtenDtype != sourceDtype ? writtenDtype : null;
    // An adapter may resize the vocabulary.
    Map<String, Shape> shapes = new HashMap<>();
    source.forEach(tensor -> shapes.put(tensor.name(), tensor.shape()));
    for (TensorDescriptor tensor : written) {
      Shape sourceShape = shapes.get(tensor.name());
      if (sourceShape != null
          && sourceShape.rank() == 2
          && Embeddings.isInputEmbedding(tensor.name())
          && tensor.shape().rank() == 2
          && tensor.shape().dim(0) != sourceShape.dim(0)) {
        newValues.put("vocab_size " + sourceShape.dim(0), Long.toString(tensor.shape().dim(0)));
      }
    }
  }

  private static boolean hasUntiedHead(
      List<TensorDescriptor> source, List<TensorDescriptor> written) {
    List<TensorDescriptor> heads =
        written.stream().filter(it -> Embeddings.isHead(it.name())).toList();
    // A head that a DataFrame adds to the source has no tag, but is untied too.
    return heads.stream().anyMatch(head -> Tag.UNTIED_HEAD.isAttachedTo(head.data()))
        || (!heads.isEmpty()
            && source.stream().anyMatch(it -> Embeddings.isInputEmbedding(it.name()))
            && heads.stream().anyMatch(head -> hasEmbeddingShape(head, written))
            && source.stream()
                .map(TensorDescriptor::name)
                .noneMatch(name ->
                    !name.endsWith(".bias")
                        && Embeddings.isHead(name.replaceFirst("[^.]*$", "weight"))));
  }

  private static boolean hasEmbeddingShape(TensorDescriptor head, List<TensorDescriptor> tensors) {
    return tensors.stream()
        .anyMatch(it -> it.shape().equals(head.shape()) && Embeddings.isInputEmbedding(it.name()));
  }

  /** Returns whether {@code name} is a quantization config, and the output is not quantized. */
  boolean isObsoleteQuantizationConfig(String name) {
    return isUnquantized && QuantizationConfig.SEPARATE_FILES.contains(name);
  }

  /** Returns whether {@code name} is a quantization config, and this write decoded the weights. */
  boolean isDecodedQuantizationConfig(String name) {
    return wasDecoded && isObsoleteQuantizationConfig(name);
  }

  /** Returns the revised content of the sidecar {@code fileName}, or null if it is unchanged. */
  byte @Nullable [] revise(String fileName, byte[] content) throws IOException {
    if (fileName.equals(SummedAdapterConfig.FILE_NAME)) {
      return SummedAdapterConfig.revise(content, source, written);
    }
    return fileName.equals(NAME) ? revise(content) : null;
  }

  /** Returns the revised {@code config.json}, or null if unchanged. Other bytes are preserved. */
  byte @Nullable [] revise(byte[] config) throws IOException {
    List<Edit> edits = new ArrayList<>();
    if (newDtype != null
        || wasDecoded
        || hasUntiedHead
        || newLabelCount.isPresent()
        || !newValues.isEmpty()) {
      try {
        JsonValue settings = JsonValue.parse(new ByteArrayInputStream(config), NAME);
        boolean shouldUntie =
            hasUntiedHead
                && Embeddings.findTieSetting(settings).orElse(true)
                && !MODEL_TYPES_SCALED_BY_TIE.matcher(settings.get("model_type").text()).matches();
        if (shouldUntie) {
          Json.parse(
              new ByteArrayInputStream(config),
              NAME,
              parser -> findTieEdits(parser, settings, edits));
        }
        if (newLabelCount.isPresent()
            && !settings.fields().isEmpty()
            && newLabelCount.getAsLong() != ClassifierLabels.getConfiguredCount(settings)) {
          Json.parse(
              new ByteArrayInputStream(config), NAME, parser -> findLabelEdits(parser, edits));
        }
        Json.parse(new ByteArrayInputStream(config), NAME, parser -> findEdits(parser, edits));
      } catch (InvalidDataException notJson) {
        // No loader can parse it, so it is copied unchanged.
        return null;
      }
    }
    if (needsRuntimeTransform
        || (wasDecoded && Rescaling.isUndoneAtRunTime(JsonValue.MISSING, written))) {
      throw InvalidDataException.invalidArgument(
          "the model rescales or rotates its activations as it runs, so its decoded weights would not load as a plain model");
    }
    ByteArrayOutputStream revised = new ByteArrayOutputStream();
    int copiedOffset = 0;
    edits.sort(Comparator.comparingInt(Edit::from));
    for (Edit edit : edits) {
      revised.write(config, copiedOffset, edit.from - copiedOffset);
      revised.writeBytes(edit.text.getBytes(StandardCharsets.UTF_8));
      copiedOffset = edit.to;
    }
    revised.write(config, copiedOffset, config.length - copiedOffset);
    return edits.isEmpty() ? null : revised.toByteArray();
  }

  /**
   * Sets {@code tie_word_embeddings} to false in the object at the parser and in its text config.
   */
  private static void findTieEdits(JsonParser parser, JsonValue section, List<Edit> edits)
      throws IOException {
    int bodyOffset = (int) parser.currentTokenLocation().getByteOffset() + 1;
    if (section.fields().isEmpty()) {
      parser.skipChildren();
      return;
    } else if (!section.fields().containsKey(Embeddings.TIE_KEY)) {
      edits.add(new Edit(bodyOffset, bodyOffset, "\n  \"" + Embeddings.TIE_KEY + "\": false,"));
    }
    while (Json.nextField(parser)) {
      String key = parser.currentName();
      if (Embeddings.TEXT_CONFIG_KEYS.contains(key)) {
        findTieEdits(parser, section.get(key), edits);
      } else if (key.equals(Embeddings.TIE_KEY)
          && parser.currentToken() != JsonToken.VALUE_STRING
          && parser.currentToken().isScalarValue()) {
        int offset = (int) parser.currentTokenLocation().getByteOffset();
        edits.add(new Edit(offset, offset + parser.getTextLength(), "false"));
      } else {
        parser.skipChildren();
      }
    }
  }

  /** States the new label count, and hides the keys that describe the old labels. */
  private void findLabelEdits(JsonParser parser, List<Edit> edits) throws IOException {
    int bodyOffset = (int) parser.currentTokenLocation().getByteOffset() + 1;
    edits.add(
        new Edit(
            bodyOffset,
            bodyOffset,
            "\n  \"" + ClassifierLabels.COUNT_KEY + "\": " + newLabelCount.getAsLong() + ","));
    while (parser.nextToken() == JsonToken.FIELD_NAME) {
      if (ClassifierLabels.KEYS.contains(parser.currentName())) {
        int keyOffset = (int) parser.currentTokenLocation().getByteOffset() + 1;
        edits.add(new Edit(keyOffset, keyOffset, ORIGINAL));
      }
      parser.nextToken();
      parser.skipChildren();
    }
  }

  private void findEdits(JsonParser parser, List<Edit> edits) throws IOException {
    for (JsonToken token = parser.currentToken(); token != null; token = parser.nextToken()) {
      String key = Objects.requireNonNullElse(parser.currentName(), "");
      int text = (int) parser.currentTokenLocation().getByteOffset() + 1;
      if (token == JsonToken.FIELD_NAME && QuantizationConfig.KEYS.contains(key)) {
        // Otherwise loaders would read the values as quantized, with uninitialized scales.
        edits.addAll(wasDecoded ? List.of(new Edit(text, text, ORIGINAL)) : List.of());
        parser.nextToken();
        JsonValue settings = JsonValue.read(parser);
        needsRuntimeTransform |= wasDecoded && Rescaling.isUndoneAtRunTime(settings, written);
      } else if (token.isScalarValue() && newValues.containsKey(key + " " + parser.getText())) {
        edits.add(
            new Edit(
                text - 1,
                text - 1 + parser.getTextLength(),
                newValues.getOrDefault(key + " " + parser.getText(), "")));
      } else if (token == JsonToken.VALUE_STRING
          && newDtype != null
          && DTYPE_KEYS.contains(key)
          && DType.find(parser.getText()).filter(DTYPES::contains).isPresent()) {
        // Loaders convert the weights to the dtype that the config names.
        edits.add(new Edit(text, text + parser.getTextLength(), newDtype.toString()));
      }
    }
  }

  /** Returns the floating-point dtype with the most elements. */
  private static @Nullable DType findDominantDtype(List<TensorDescriptor> tensors) {
    return TensorDescriptor.findDominantKey(
        tensors, tensor -> DTYPES.contains(tensor.dtype()) ? tensor.dtype() : null);
  }
}
