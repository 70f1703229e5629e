package io.tensorckpt.transform.quant;

import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * The keys that each library writes in its quantization config. A listed key either does not affect
 * the stored weights, or is interpreted by a {@link QuantizationScheme} or by {@link Rescaling}.
 */
final class KnownKeys {
  /** Provenance, lists of unquantized modules, and settings of activations and the KV cache. */
  private static final String COMMON =
      """
      quant_method producer provider transformers_version unsloth_version unsloth_fixed
      _name_or_path model_name_or_path torch_dtype dequantize
      modules_to_not_convert modules_to_convert ignore ignored_layers ignored_modules
      ignore_patterns exclude_modules skip_modules packed_modules_mapping
      activation_scheme kv_cache_scheme kv_cache_dtype kv_cache_quant_algo
      """;

  /** Tuning hyperparameters that auto-round adds to the GPTQ, AWQ and FP8 configs it exports. */
  private static final String AUTO_ROUND =
      """
      autoround_version data_type iters lr minmax_lr nsamples n_samples seqlen batch_size train_bs
      amp scale_dtype low_gpu_mem_usage gradient_accumulate_steps enable_minmax_tuning
      enable_norm_bias_tuning enable_quanted_input use_quant_input dataset
      to_quant_block_names quant_block_list block_name_to_quantize regex_config
      act_bits act_data_type act_dynamic act_group_size act_sym
      static_kv_dtype static_kv_granularity static_attention_dtype static_attention_granularity
      rotation_config spinquant_config
      """;

  /** What GPTQModel writes for every method. Its {@code meta} is free-form provenance. */
  private static final String GPTQ_MODEL =
      """
      bits group_size desc_act sym lm_head dynamic method format checkpoint_format pack_dtype meta
      rotation activation auto_dtype_cast gsq gsq_training modules_in_block_to_quantize
      """;

  /** Calibration and kernel settings of AutoGPTQ, Optimum and transformers. */
  private static final String GPTQ_CALIBRATION =
      """
      damp_percent damp_auto_increment true_sequential static_groups act_group_aware hyb_act mse
      tokenizer pad_token_id model_seqlen module_name_preceding_first_block cache_block_outputs
      model_file_base_name backend max_input_length use_cuda_fp16 use_exllama disable_exllama
      exllama_config use_exllama_v2 disable_exllamav2 is_marlin_format
      """;

  /** Algorithm settings that GPTQModel serializes only as overrides in {@code dynamic}. */
  private static final String GPTQ_MODEL_OVERRIDES =
      """
      fallback failsafe preprocessors smoother smooth hessian kernel pack_impl mock_quantization
      v2 v2_alpha gptaq qep lpcd foem rescomp g2ptq jointq iterative magr astro osaq qronos drq
      scale_search_chunked_activations
      """;

  private static final String MODELOPT_ALGORITHM =
      """
      quant_algo group_size has_zero_point pre_quant_scale lora_rank
      packing effective_bits block_payload_bytes
      """;

  /** For a config that names no method. */
  static final Set<String> UNSPECIFIED = parseKeys(COMMON, "qformat_weight");

  static final Set<String> GPTQ = parseKeys(COMMON, AUTO_ROUND, GPTQ_MODEL, GPTQ_CALIBRATION);

  static final Set<String> AWQ =
      parseKeys(
          COMMON,
          AUTO_ROUND,
          GPTQ_MODEL,
          GPTQ_CALIBRATION,
          "version zero_point w_bit q_group_size do_fuse fuse_max_seq_len modules_to_fuse");

  /** For an entry of {@code dynamic} in a GPTQ or AWQ config. */
  static final Set<String> DYNAMIC_OVERRIDE =
      parseKeys(
          AUTO_ROUND,
          GPTQ_CALIBRATION,
          GPTQ_MODEL_OVERRIDES,
          "bits group_size desc_act sym format pack_dtype activation gsq gsq_training");

  static final Set<String> FP8 =
      parseKeys(
          COMMON,
          AUTO_ROUND,
          GPTQ_MODEL,
          """
          weight_block_size fmt scale_fmt expert_dtype store_dtype activation_scale_ub
          weight_per_tensor act_per_tensor is_checkpoint_fp8_serialized
          weight_scale_method weight_scale_semantics
          """);

  /** For an entry of {@code dynamic} in an FP8 config. The tensor's dtype shows both. */
  static final Set<String> FP8_OVERRIDE = parseKeys("bits format fmt");

  static final Set<String> MXFP4 = parseKeys(COMMON);

  /** Each tensor records its own layout, so {@code quant_type} is not read. */
  static final Set<String> TORCHAO =
      parseKeys(
          COMMON,
          "quant_type quant_type_kwargs include_input_output_embeddings untie_embedding_weights");

  static final Set<String> AUTO_ROUND_FORMAT =
      parseKeys(
          COMMON,
          AUTO_ROUND,
          "bits group_size sym packing_format backend extra_config fmt enable_alg_ext modules_in_block_to_quantize");

  /** For an entry of {@code extra_config}. */
  static final Set<String> AUTO_ROUND_OVERRIDE =
      parseKeys(
          "bits group_size sym data_type packing_format act_bits act_data_type act_dynamic act_group_size act_sym");

  static final Set<String> BITS_AND_BYTES =
      parseKeys(
          COMMON,
          """
          load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit
          bnb_4bit_compute_dtype bnb_4bit_quant_storage bnb_4bit_quant_type bnb_4bit_use_double_quant
          bnb_8bit_compute_dtype bnb_8bit_quant_type bnb_8bit_use_double_quant
          llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight llm_int8_skip_modules
          llm_int8_threshold
          """);

  /** For the JSON in the {@code quant_state} tensor of a 4-bit weight. */
  static final Set<String> BITS_AND_BYTES_STATE =
      parseKeys("quant_type blocksize dtype shape nested_blocksize nested_dtype nested_offset");

  static final Set<String> COMPRESSED_TENSORS =
      parseKeys(
          COMMON,
          """
          version format config_groups quantization_status global_compression_ratio
          sparsity_config moe_sparsity_config transform_config run_compressed
          use_optimized_inference autoround_config attention_input_activations
          """);

  static final Set<String> COMPRESSED_TENSORS_GROUP =
      parseKeys("targets weights input_activations output_activations format");

  /** For {@code weights} in an entry of {@code config_groups}, also in ModelOpt's configs. */
  static final Set<String> WEIGHT_ARGUMENTS =
      parseKeys(
          """
          num_bits type symmetric group_size strategy block_structure dynamic actorder
          scale_dtype zp_dtype observer observer_kwargs
          """);

  static final Set<String> SPARSITY =
      parseKeys(
          "format targets ignore global_sparsity sparsity_structure registry_requires_subclass");

  static final Set<String> MODELOPT =
      parseKeys(
          COMMON,
          MODELOPT_ALGORITHM,
          """
          config_groups quantized_layers weight_block_size quant_library quant_type
          kv_cache_quantized_layers kv_cache_schema_version kv_cache_deployment_supported
          """);

  /** For an entry of {@code quantized_layers} or {@code config_groups}. */
  static final Set<String> MODELOPT_GROUP =
      parseKeys(MODELOPT_ALGORITHM, "targets weights input_activations output_activations");

  static final Set<String> MLX = parseKeys(COMMON, "bits group_size mode");

  static final Set<String> MLX_MODULE = parseKeys("bits group_size mode global_scale");

  private KnownKeys() {}

  private static Set<String> parseKeys(String... keyLists) {
    return Stream.of(keyLists)
        .flatMap(keys -> Stream.of(keys.strip().split("\\s+", -1)))
        .collect(Collectors.toUnmodifiableSet());
  }
}
