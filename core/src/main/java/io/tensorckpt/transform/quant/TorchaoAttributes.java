package io.tensorckpt.transform.quant;

import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.Limits;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * The class of a torchao tensor, and the attributes that determine its layout.
 *
 * @param blockSize the block size along each axis, or along the last axis alone
 * @param elementType the {@code elem_dtype} of an MXTensor, without its module
 */
record TorchaoAttributes(
    String className, long[] blockSize, String elementType, boolean isSwizzled) {
  private record HeaderEntries(Map<String, String> valuesByKey) {}

  /** Reads the attributes from the header of the file that stores {@code codes}. */
  static TorchaoAttributes read(TensorDescriptor codes, ConfigFiles configs) throws IOException {
    Map<String, String> entries =
        configs.getOrParse(
                codes.file().path(), HeaderEntries.class, () -> readEntries(codes.file(), configs))
            .valuesByKey;
    String name = Torchao.findWeightName(codes.storedName());
    String description = entries.getOrDefault(name, "");
    if (description.startsWith("{")) {
      return parseJson(description);
    } else if (!description.startsWith("torchao.")) {
      throw InvalidDataException.unsupported("the file does not record its torchao class");
    }
    // A pickle has an entry for each scalar, and so for each item of a list.
    String blockKey = name + ".block_size";
    long[] blockSize =
        Stream.concat(
                Stream.ofNullable(entries.get(blockKey)),
                Stream.iterate(0, axis -> axis + 1)
                    .map(axis -> entries.get(blockKey + "." + axis))
                    .takeWhile(Objects::nonNull))
            .mapToLong(size -> size.matches("\\d{1,18}") ? Long.parseLong(size) : 0)
            .toArray();
    return new TorchaoAttributes(
        QuantizedWeight.getLocalName(description),
        blockSize,
        QuantizedWeight.getLocalName(entries.getOrDefault(name + ".elem_dtype", "")),
        entries.getOrDefault(name + ".is_swizzled_scales", "").equals("true"));
  }

  private static TorchaoAttributes parseJson(String text) throws IOException {
    JsonValue description =
        JsonValue.parse(
            new ByteArrayInputStream(text.getBytes(StandardCharsets.UTF_8)),
            "its torchao metadata");
    JsonValue attributes = description.get("_data");
    JsonValue blockSize = attributes.get("block_size");
    return new TorchaoAttributes(
        description.get("_type").text(),
        blockSize.text().isEmpty() ? blockSize.integers() : new long[] {blockSize.integer(0)},
        attributes.get("elem_dtype").get("_data").text(),
        attributes.get("is_swizzled_scales").isSet());
  }

  private static HeaderEntries readEntries(StoredFile file, ConfigFiles configs) {
    FileScanResult header =
        new FormatDetector(Limits.DEFAULT, true).scan(List.of(file), configs.access()).get(0);
    if (header.error() != null) {
      throw header.error();
    }
    Map<String, String> valuesByKey = new HashMap<>();
    header.metadata().entries().forEach(entry -> valuesByKey.put(entry.key(), entry.value()));
    return new HeaderEntries(valuesByKey);
  }
}
