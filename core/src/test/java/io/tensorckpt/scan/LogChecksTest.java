package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Random;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class LogChecksTest {
  private static final int STEP_COUNT = 200;

  private static List<TrainerLog.Entry> createLog(
      IntToDoubleFunction loss, IntToDoubleFunction gradientNorm) {
    return IntStream.rangeClosed(1, STEP_COUNT)
        .mapToObj(step ->
            new TrainerLog.Entry(step, loss.applyAsDouble(step), gradientNorm.applyAsDouble(step)))
        .toList();
  }

  private static List<String> findAnomalies(List<TrainerLog.Entry> log) {
    return LogChecks.findAnomalies(new TrainerLog.History(log, List.of())).stream()
        .map(it -> it.kind() + ": " + it.detail())
        .toList();
  }

  private static List<String> checkLoss(IntToDoubleFunction loss) {
    return findAnomalies(createLog(loss, step -> 1));
  }

  private static List<String> checkGradientNorm(IntToDoubleFunction gradientNorm) {
    return findAnomalies(createLog(step -> 2, gradientNorm));
  }

  @Test
  void healthyLogsPassAtEveryLength() {
    Random random = new Random(1);
    List<IntToDoubleFunction> losses =
        List.of(
            step -> (1 + 8 * Math.exp(-step / 20.0)) * Math.exp(0.2 * random.nextGaussian()),
            step -> 1 + random.nextDouble(),
            step -> 0.02 * random.nextGaussian(),
            step -> step < 5 ? 0 : 2e-4 * step,
            step -> 1.01 - 0.05 * step,
            step -> Math.rint(1e4 * Math.exp(-step / 10.0)) / 1e4,
            step -> 0.05 + 2 * Math.exp(-step / 10.0) + (step > 100 ? 0.3 : 0));
    for (IntToDoubleFunction loss : losses) {
      List<TrainerLog.Entry> log = createLog(loss, step -> Math.exp(0.5 * random.nextGaussian()));
      for (int length = 0; length <= STEP_COUNT; length++) {
        assertThat(findAnomalies(log.subList(0, length)))
            .as("%s", log.subList(0, length))
            .isEmpty();
      }
    }
  }

  @Test
  void divergenceNamesItsFirstStep() {
    assertThat(checkLoss(step -> step < 150 ? 3.4 : 11.4))
        .containsExactly(
            "diverged_loss: the loss rose from 3.40 to 11.4, and has been high since step 150");
    assertThat(checkLoss(step -> step < 150 ? 3.4 : 0))
        .containsExactly("diverged_loss: the loss collapsed from 3.40 to 0 at step 150");
    assertThat(checkLoss(step -> step == 70 ? Double.NaN : 3.4))
        .containsExactly("diverged_loss: the loss was NaN at step 70");
  }

  @Test
  void acceleratingLossIsErrorBeforeItFillsTheWindow() {
    double[] losses = {
      1.1, 0.8, 0.65, 0.54, 0.4, 0.33, 0.27, 0.22, 0.2, 0.17, 0.16, 0.17, 0.19, 0.27, 0.6, 2.4
    };
    List<TrainerLog.Entry> log =
        createLog(step -> losses[Math.min(step, losses.length) - 1], step -> 1);
    assertThat(findAnomalies(log.subList(0, losses.length)))
        .singleElement()
        .asString()
        .startsWith("diverged_loss");
  }

  private static List<String> checkSparseLosses(double... losses) {
    return findAnomalies(
        IntStream.range(0, losses.length)
            .mapToObj(i -> new TrainerLog.Entry(500L * (i + 1), losses[i], 1.0))
            .toList());
  }

  @Test
  void spikeAtEndOfLogIsError() {
    assertThat(checkSparseLosses(4.3, 4.2, 4.3, 11.4))
        .contains(
            "diverged_loss: the loss rose from 4.30 to 11.4 at step 2000, and has not recovered");
    assertThat(checkSparseLosses(3.4, 11.4)).singleElement().asString().startsWith("diverged_loss");
    assertThat(checkSparseLosses(4.3, 3.4, 11.4, 12))
        .singleElement()
        .asString()
        .contains("at step 1500");
    assertThat(checkSparseLosses(10, 6, 4.5, 4, 3.6, 3.4, 11.4))
        .anyMatch(it -> it.startsWith("diverged_loss"));
    assertThat(checkLoss(step -> step > STEP_COUNT - 2 ? 11.4 : 3.4))
        .contains(
            "diverged_loss: the loss rose from 3.40 to 11.4 at step 199, and has not recovered");
    assertThat(checkSparseLosses(4.3, 4.2, 4.3, 11.4, 4.1))
        .containsExactly("loss_spike: the loss spiked from 4.30 to 11.4 at step 2000");
  }

  @Test
  void lossThatSettlesAboveItsStartAfterPeakIsError() {
    assertThat(checkSparseLosses(3, 4, 9, 7, 6.5, 5, 4.4, 4, 3.8, 3.7, 3.9, 3.6))
        .containsExactly(
            "diverged_loss: the loss rose from 3.00 to 7.00 near step 1500, and is still 3.70");
    assertThat(checkSparseLosses(3, 4, 9, 7, 6.5, 5, 4.4, 4, 3.2, 3, 2.9, 2.8)).isEmpty();
  }

  @Test
  void zeroGradientNormIsErrorUnlessIntermittentOrPlaceholder() {
    assertThat(checkGradientNorm(step -> step >= 198 ? 0 : 1))
        .containsExactly("diverged_loss: the gradient norm of the loss has been 0 since step 198");
    assertThat(findAnomalies(createLog(step -> 0, step -> 0)))
        .containsExactly("diverged_loss: the gradient norm of the loss has been 0 since step 1");
    assertThat(findAnomalies(createLog(step -> 0, step -> 1))).isEmpty();
    assertThat(checkGradientNorm(step -> step >= 197 || step % 10 < 2 ? 0 : 1)).isEmpty();
    assertThat(checkGradientNorm(step -> 0)).isEmpty();
  }

  @Test
  void transientIncreaseIsSpike() {
    assertThat(checkLoss(step -> step == 70 || step == 71 ? 9 : 2))
        .containsExactly("loss_spike: the loss spiked from 2.00 to 9.00 at step 70");
    assertThat(checkGradientNorm(step -> step == 70 ? 80 : 1))
        .containsExactly("gradient_spike: the gradient norm spiked from 1.00 to 80.0 at step 70");
  }

  @Test
  void nonFiniteGradientNormIsErrorOnlyIfPersistent() {
    assertThat(checkGradientNorm(step -> step < 6 ? Double.NaN : 1)).isEmpty();
    assertThat(checkGradientNorm(step -> step == 70 ? Double.POSITIVE_INFINITY : 1))
        .containsExactly("gradient_spike: the gradient norm was Infinity at step 70");
    assertThat(checkGradientNorm(step -> step >= 70 ? Double.NaN : 1))
        .contains("diverged_loss: the gradient norm of the loss has been NaN or Inf since step 70");
  }

  @Test
  void everyTruncatedLogIsRejected() throws IOException {
    byte[] content =
        "{\"log_history\": [{\"step\": 5, \"loss\": \"nan\", \"grad_norm\": 2}, 7, {\"eval_loss\": 1}], \"x\": [1]}"
            .getBytes(StandardCharsets.UTF_8);
    assertThat(TrainerLog.parseHistory(new ByteArrayInputStream(content)))
        .isEqualTo(
            new TrainerLog.History(
                List.of(new TrainerLog.Entry(5, Double.NaN, 2.0)),
                List.of(new TrainerLog.Entry(1, 1, null))));
    for (int length = 0; length < content.length; length++) {
      ByteArrayInputStream truncated = new ByteArrayInputStream(content, 0, length);
      assertThatThrownBy(() -> TrainerLog.parseHistory(truncated))
          .isInstanceOf(InvalidDataException.class)
          .hasMessageContaining(TrainerLog.FILE);
    }
  }
}
