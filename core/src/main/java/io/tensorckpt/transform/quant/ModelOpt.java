package io.tensorckpt.transform.quant;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** NVIDIA's Model Optimizer: NVFP4, or FP8 and int8 with one tensor of scales. */
record ModelOpt(
    String defaultAlgorithm,
    Map<String, String> algorithmsByModule,
    ScaleTensorScheme eightBitLayout)
    implements QuantizationScheme {
  private static final Pattern NVFP4_ALGORITHMS =
      Pattern.compile("NVFP4|NVFP4_AWQ|W4A16_NVFP4|W4A8_NVFP4_FP8");
  private static final Pattern EIGHT_BIT_ALGORITHMS =
      Pattern.compile(
          "|MIXED_PRECISION|FP8(_PER_CHANNEL_PER_TOKEN|_PB|_PB_WO|_BLOCK_SCALES)?|INT8|W8A16|W8A8_SQ_PER_CHANNEL");

  /** The safetensors metadata key that ModelOpt adds when it post-processes an export. */
  private static final String POST_PROCESSING_KEY = "quantization_config";

  private static final int SWIZZLE_TILE_ROWS = 128;
  private static final int SWIZZLE_TILE_COLUMNS = 4;

  static ModelOpt from(ConfigSection settings) {
    settings.requireKnownKeys(KnownKeys.MODELOPT);
    settings.requireOneOf("has_zero_point", "false");
    for (String key : List.of("config_groups", "quantized_layers")) {
      for (ConfigSection group : settings.listEntries(key)) {
        group.requireKnownKeys(KnownKeys.MODELOPT_GROUP);
        group.requireOneOf("has_zero_point", "false");
        group.getObject("weights").requireKnownKeys(KnownKeys.WEIGHT_ARGUMENTS);
      }
    }
    Map<String, String> algorithms = new HashMap<>();
    settings
        .get("quantized_layers")
        .fields()
        .forEach((module, entry) -> algorithms.put(module, entry.get("quant_algo").text()));
    return new ModelOpt(
        settings.get("quant_algo").text(),
        algorithms,
        new ScaleTensorScheme(settings.get("weight_block_size").integers(), true, false));
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    String algorithm = findAlgorithm(weight.getModuleName());
    boolean isNvfp4 = NVFP4_ALGORITHMS.matcher(algorithm).matches();
    if (isNvfp4 && weight.codes().dtype() != DType.FLOAT8_E4M3FN) {
      TensorDescriptor scales = companions.takeRequired("weight_scale");
      requireRowMajor(scales, companions.configs());
      return Float4.decodeNvfp4(
          weight.codes(), scales, companions.takeRequired("weight_scale_2"), false);
    } else if (!isNvfp4 && !EIGHT_BIT_ALGORITHMS.matcher(algorithm).matches()) {
      throw InvalidDataException.unsupported("the quant_algo '%.40s' is unsupported", algorithm);
    }
    return eightBitLayout.decode(weight, companions);
  }

  /** An entry can name a parent module, as for the experts of a layer. */
  private String findAlgorithm(String module) {
    for (int end = module.length(); end > 0; end = module.lastIndexOf('.', end - 1)) {
      String algorithm = algorithmsByModule.get(module.substring(0, end));
      if (algorithm != null) {
        return algorithm;
      }
    }
    return defaultAlgorithm;
  }

  /**
   * Post-processing can swizzle the scales into cuBLAS tiles, and does not record whether it did.
   * Swizzled scales always fill whole tiles.
   */
  private static void requireRowMajor(TensorDescriptor scales, ConfigFiles configs) {
    Shape shape = scales.shape();
    if (shape.rank() == 2
        && shape.dim(0) % SWIZZLE_TILE_ROWS == 0
        && shape.dim(1) % SWIZZLE_TILE_COLUMNS == 0
        && !configs.isIgnored(POST_PROCESSING_KEY)
        && readMetadataKeys(scales.file(), configs).keys().contains(POST_PROCESSING_KEY)) {
      throw InvalidDataException.unsupported(
          "the NVFP4 scales may be swizzled: the file's metadata has the key %1$s, which ModelOpt's post-processing adds. If the export did not use enable_swizzle_layout, set ignoreConfigKeys=%1$s",
          POST_PROCESSING_KEY);
    }
  }

  private record MetadataKeys(List<String> keys) {}

  private static MetadataKeys readMetadataKeys(StoredFile file, ConfigFiles configs) {
    return configs.getOrParse(
        file.path(),
        MetadataKeys.class,
        () ->
            new MetadataKeys(
                SafetensorsFormat.readUserMetadata(List.of(file), configs.access()).stream()
                    .flatMap(metadata -> metadata.keySet().stream())
                    .toList()));
  }
}
