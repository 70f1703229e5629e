package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.names.MemoryName;
import io.tensorckpt.checkpoint.names.MemoryName.Operation;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/**
 * Finds the weights of one pipeline component in a base, for module names in any of the usual
 * spellings. Both sides are normalized to diffusers' names with underscores for dots, since kohya's
 * names have lost the dots.
 */
final class DiffusionNames {
  /** A regex for the components that adapters change, which name a pipeline's directories. */
  static final String COMPONENT = "(?:unet|transformer|text_encoder|prior|controlnet)(?:_\\d)?";

  /** The UNet or the transformer, which kohya's keys do not distinguish. */
  static final String DENOISER = "unet";

  /** The prefix of each component in a checkpoint that holds a whole pipeline. */
  private static final Map<String, String> SINGLE_FILE_PREFIXES =
      Map.of(
          DENOISER,
          "(model\\.)?diffusion_model\\.",
          "text_encoder",
          "(cond_stage_model|conditioner\\.embedders\\.0|text_encoders\\.clip_l)\\.(transformer|model)\\.",
          "text_encoder_2",
          "(conditioner\\.embedders\\.1|text_encoders\\.clip_g)\\.(transformer|model)\\.");

  private static final Pattern OPEN_CLIP_LAYER =
      Pattern.compile(
          "transformer_resblocks_(\\d+)_(attn_in_proj|attn_out_proj|mlp_c_fc|mlp_c_proj)");

  /** A UNet's block in Stability AI's names: the path, the block, the layer and the rest. */
  private static final Pattern ORIGINAL_BLOCK =
      Pattern.compile("(input_blocks|output_blocks|middle_block)(?:_(\\d{1,4}))?_(\\d)_(\\D.*)");

  private static final Pattern DOWN_RESNET =
      Pattern.compile("down_blocks_0_resnets_(\\d{1,4})_conv1");
  private static final Pattern DOWNSAMPLER = Pattern.compile("input_blocks_(\\d{1,4})_0_op");

  /** diffusers' names for the original modules, and for the layers of a block. */
  private static final Map<String, String> DIFFUSERS_NAMES =
      Map.ofEntries(
          Map.entry("input_blocks_0_0", "conv_in"),
          Map.entry("out_2", "conv_out"),
          Map.entry("time_embed_0", "time_embedding_linear_1"),
          Map.entry("time_embed_2", "time_embedding_linear_2"),
          Map.entry("label_emb_0_0", "add_embedding_linear_1"),
          Map.entry("label_emb_0_2", "add_embedding_linear_2"),
          Map.entry("in_layers_2", "conv1"),
          Map.entry("emb_layers_1", "time_emb_proj"),
          Map.entry("out_layers_3", "conv2"),
          Map.entry("skip_connection", "conv_shortcut"),
          Map.entry("attn_out_proj", "self_attn_out_proj"),
          Map.entry("mlp_c_fc", "mlp_fc1"),
          Map.entry("mlp_c_proj", "mlp_fc2"));

  private final Map<String, List<MemoryName>> weightsByModule = new HashMap<>();

  /** The number of the original's blocks for each resolution: the resnets and a downsampler. */
  private final int blocksPerLevel;

  DiffusionNames(String component, List<TensorDescriptor> base) {
    Pattern weightName =
        Pattern.compile(
            "(?:" + SINGLE_FILE_PREFIXES.getOrDefault(component, "") + ")?(?<module>.+)[._]weight");
    Map<String, String> modulesByStoredName = new HashMap<>();
    for (TensorDescriptor tensor : base) {
      Matcher name = weightName.matcher(tensor.name());
      if (!tensor.isTrainingState() && name.matches()) {
        modulesByStoredName.put(tensor.name(), name.group("module").replace('.', '_'));
      }
    }
    List<String> modules = List.copyOf(modulesByStoredName.values());
    blocksPerLevel =
        Math.max(
            1,
            collectIndices(modules, DOWNSAMPLER)
                .min()
                .orElseGet(() -> collectIndices(modules, DOWN_RESNET).max().orElse(1) + 2));
    modulesByStoredName.forEach(this::addWeight);
  }

  static String normalizeComponent(String name) {
    return name.equals("transformer") || name.equals("diffusion_model") ? DENOISER : name;
  }

  /** Returns the weights that {@code module} may denote; several if it is ambiguous. */
  List<MemoryName> listWeights(String module) {
    return weightsByModule.getOrDefault(normalizeModule(module.replace('.', '_')), List.of());
  }

  private static IntStream collectIndices(List<String> modules, Pattern pattern) {
    return modules.stream()
        .map(pattern::matcher)
        .filter(Matcher::matches)
        .mapToInt(matcher -> Integer.parseInt(matcher.group(1)));
  }

  private void addWeight(String storedName, String module) {
    Matcher layer = OPEN_CLIP_LAYER.matcher(module);
    if (!layer.matches() || !layer.group(2).equals("attn_in_proj")) {
      addPart(normalizeModule(module), MemoryName.of(storedName, storedName, Operation.RENAME));
      return;
    }
    for (int i = 0; i < 3; i++) {
      String projection = "qkv".charAt(i) + "_proj";
      addPart(
          "encoder_layers_" + layer.group(1) + "_self_attn_" + projection,
          new MemoryName(
              storedName.replace("in_proj_", projection + "."),
              storedName,
              Operation.CHUNK,
              0,
              i,
              3));
    }
  }

  private void addPart(String module, MemoryName part) {
    weightsByModule.computeIfAbsent(module, key -> new ArrayList<>()).add(part);
  }

  private String normalizeModule(String module) {
    Matcher layer = OPEN_CLIP_LAYER.matcher(module);
    Matcher block = ORIGINAL_BLOCK.matcher(module);
    if (layer.matches()) {
      return "encoder_layers_" + layer.group(1) + "_" + getDiffusersName(layer.group(2));
    }
    return block.matches()
        ? normalizeBlock(block)
        : getDiffusersName(module.replaceFirst("^text_model_", ""));
  }

  private String normalizeBlock(Matcher block) {
    int layerIndex = Integer.parseInt(block.group(3));
    String rest = block.group(4);
    String layers = layerIndex == 1 ? "_attentions_" : "_resnets_";
    if (block.group(2) == null) {
      return "mid_block" + layers + layerIndex / 2 + "_" + getDiffusersName(rest);
    }
    boolean isDown = block.group(1).equals("input_blocks");
    int blockIndex = Integer.parseInt(block.group(2)) - (isDown ? 1 : 0);
    String level = (isDown ? "down_blocks_" : "up_blocks_") + blockIndex / blocksPerLevel;
    if (rest.equals(isDown ? "op" : "conv")) {
      return level + (isDown ? "_downsamplers_0_conv" : "_upsamplers_0_conv");
    }
    return level + layers + blockIndex % blocksPerLevel + "_" + getDiffusersName(rest);
  }

  private static String getDiffusersName(String name) {
    return DIFFUSERS_NAMES.getOrDefault(name, name);
  }
}
