package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class RoleTest {
  @TempDir Path directory;

  /** Saves a 2 by 2 matrix under each of the space-separated {@code names}. */
  private Path saveMatrices(String fileName, String names) throws IOException {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (String name : names.split(" ", -1)) {
      weights.withTensor(name, DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, 4);
    }
    return weights.save(directory.resolve(fileName));
  }

  private static Checkpoint load(Path file) {
    return TestCheckpoints.discover(file).checkpoints().get(0);
  }

  private static List<String> listStateNames(List<TensorDescriptor> tensors) {
    return tensors.stream()
        .filter(TensorDescriptor::isTrainingState)
        .map(TensorDescriptor::name)
        .toList();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "lr1e-4_scheduler-cosine.safetensors",
        "optim-adamw.safetensors",
        "grad_scaler_on.safetensors",
        "optimizer.pt",
        "scaler.pt",
        "adapter_model.safetensors"
      })
  void modelIsAModelUnderAnyFileName(String fileName) throws IOException {
    Checkpoint checkpoint = load(saveMatrices(fileName, "fc.weight"));
    assertThat(checkpoint.role()).isEqualTo(Role.MODEL);
    assertThat(checkpoint.isTrainingState()).isFalse();
    assertThat(listStateNames(checkpoint.tensors())).isEmpty();
  }

  @Test
  void sumAppliesToAFileNamedAfterItsScheduler() throws IOException {
    Path first =
        new SafetensorsBuilder()
            .withTensor("w", 1, 2)
            .save(directory.resolve("scheduler-cos.safetensors"));
    Path second =
        new SafetensorsBuilder()
            .withTensor("w", 3, 6)
            .save(directory.resolve("optim-sgd.safetensors"));
    Rows.convert(first, directory.resolve("out"), "plus=" + second);
    assertThat(
            TestCheckpoints.decodeValues(
                TestCheckpoints.loadTensors(directory.resolve("out")).get("w")))
        .containsExactly(2, 4);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "state.0.exp_avg state.0.exp_avg_sq state.0.step",
        "state.0.momentum_buffer",
        "state.0.state1 state.0.qmap1 state.0.absmax1",
        "state.0.row_var state.0.col_var state.1.variance",
        "state.0.slot_of_a_future_optimizer",
        "state.fc.weight.exp_avg state.fc.weight.extra",
        "opt_g.state.0.sum opt_g.state.0.extra",
        "optimizer_states.0.state.0.exp_avg",
        "app.optim.state.net.weight.exp_avg",
        "optimizer.state.exp_avg.decoder.weight optimizer.state.fp32_param.decoder.weight",
        "chained_1.optimizer.distributed.dp_group_idx_0.gbuf_idx_0.param",
        "optimizer_state_dict.fp32_flat_groups.0",
        "opt_state.0.mu.dense.kernel opt_state.0.nu.dense.kernel",
        "optimizer/vars/2 optimizer/vars/3",
        "optimizer_weights/Adam/dense/kernel/m:0",
        "dense/kernel/.OPTIMIZER_SLOT/optimizer/m/.ATTRIBUTES/VARIABLE_VALUE",
        "linear_0.w_0_moment1_0 linear_0.b_0_velocity_0",
        "k3j2.V1.Rank2.momentum.moment_1"
      })
  void recognizesOptimizerStateAloneAndBesideWeights(String names) throws IOException {
    Checkpoint alone = load(saveMatrices("foo.safetensors", names));
    assertThat(alone.role()).isEqualTo(Role.OPTIMIZER);
    assertThat(alone.isTrainingState()).isTrue();
    Checkpoint mixed = load(saveMatrices("both.safetensors", names + " model.w"));
    assertThat(mixed.role()).isEqualTo(Role.MODEL);
    assertThat(listStateNames(mixed.tensors())).containsExactlyInAnyOrder(names.split(" "));
    assertThat(listStateNames(mixed.storedTensors())).containsExactlyInAnyOrder(names.split(" "));
  }

  @ParameterizedTest
  @CsvSource({
    "dense/kernel, dense/kernel/Adam dense/kernel/Adam_1",
    "0.count, 0.mu.w 0.nu.w",
    "optimizer.target.dense.kernel, optimizer.state.param_states.dense.kernel.grad_ema",
    "optimizer/_trainable_variables/0, optimizer/_variables/2",
    "state.params.w, state.opt_state.0.trace.w",
    "state.model.fc.weight, state.optimizers.AdamW.state.fc.weight.exp_avg",
    "callbacks.EMA.ema_weights.0, lr_schedulers.0.base_lrs.0"
  })
  void separatesStateFromItsSiblings(String weight, String stateNames) throws IOException {
    assertThat(
            listStateNames(
                load(saveMatrices("a.safetensors", weight + " " + stateNames)).tensors()))
        .containsExactlyInAnyOrder(stateNames.split(" "));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "scaler.weight scaler.running_mean",
        "scaler.scale scheduler.betas",
        "optimizer.fc.weight optimizer.hidden",
        "optimized_model.w optimus.w optimal.w",
        "state.0.weight state.0.running_var",
        "rnn.state.0.hidden",
        "encoder.mu.weight encoder.nu.weight",
        "rng.weight"
      })
  void moduleWithAStateLikeNameIsAWeight(String names) throws IOException {
    Checkpoint checkpoint = load(saveMatrices("a.safetensors", names));
    assertThat(checkpoint.role()).isEqualTo(Role.MODEL);
    assertThat(listStateNames(checkpoint.tensors())).isEmpty();
  }

  @Test
  void recognizesRngStateUnderAnyFileName() throws IOException {
    Checkpoint checkpoint =
        load(
            new SafetensorsBuilder()
                .withTensor("cpu", DType.UINT8, Shape.of(5056))
                .save(directory.resolve("a.pt")));
    assertThat(checkpoint.role()).isEqualTo(Role.OTHER);
    assertThat(checkpoint.isTrainingState()).isTrue();
  }

  @ParameterizedTest
  @CsvSource({
    "optimizer.pt, true",
    "rng_state_3.pth, true",
    "optim-adamw.safetensors, false",
    "best_optimizer.pt, false",
    "scheduler-cosine.pt, false"
  })
  void corruptFileIsStateOnlyUnderATrainersExactName(String fileName, boolean isState)
      throws IOException {
    Checkpoint checkpoint = load(SafetensorsBuilder.truncateLastByte(saveMatrices(fileName, "w")));
    assertThat(checkpoint.failure()).isNotNull();
    assertThat(checkpoint.isTrainingState()).isEqualTo(isState);
  }

  @ParameterizedTest
  @CsvSource({
    "base_model.model.q.lora_A.weight base_model.model.lm_head.weight, ADAPTER",
    "lora_unet_q.lora_down.weight lora_unet_q.lora_up.weight, ADAPTER",
    "blk.0.attn_q.weight.lora_a blk.0.attn_q.weight.lora_b, ADAPTER",
    "base_model.model.k.ia3_l, ADAPTER",
    "base_model.model.q.lora_A.default.weight base_model.model.q.base_layer.weight, MODEL",
    "attn.w_lora.lora.0.weight attn.out.weight, MODEL",
    "flora_head.weight, MODEL"
  })
  void recognizesAdaptersByTheirTensors(String names, Role expected) throws IOException {
    assertThat(load(saveMatrices("a.safetensors", names)).role()).isEqualTo(expected);
  }
}
