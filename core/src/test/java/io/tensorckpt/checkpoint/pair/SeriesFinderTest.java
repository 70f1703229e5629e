package io.tensorckpt.checkpoint.pair;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SeriesFinderTest {
  /** In {@code expectedSteps}, an asterisk marks the first step of a run. */
  @ParameterizedTest
  @CsvSource({
    "seed-1/ckpt-10/m seed-1/ckpt-20/m seed-1/m seed-2/ckpt-10/m seed-2/m, seed-1/ckpt-10* seed-1/ckpt-20 seed-2/ckpt-10*",
    "bs32/step-10/m bs64/step-10/m, bs32/step-10* bs64/step-10*",
    "bs32/100/m bs32/200/m bs64/100/m bs64/200/m, bs32/100* bs32/200 bs64/100* bs64/200",
    "epochs3/step5/m epochs3/step9/m epochs5/step5/m, epochs3/step5* epochs3/step9 epochs5/step5*",
    "a/step1/m a/step2/m b/c/step1/m b/c/step2/m, a/step1* a/step2 b/c/step1* b/c/step2",
    "seed1_step10 seed1_step20 seed2_step10, seed1_step10.pt* seed1_step20.pt seed2_step10.pt*",
    "step-9/ckpt_0 step-9/ckpt_1 step-10/ckpt_0 step-10/ckpt_1, step-9* step-10",
    "step-9/r0 step-9/r1 final/r0 final/r1, step-9*",
    "100/ckpt-100 200/ckpt-200, 100* 200",
    "version_1/m version_2/m, version_1* version_2"
  })
  void findsLevelOfSteps(String files, String expectedSteps, @TempDir Path directory)
      throws IOException {
    for (String file : files.split(" ", -1)) {
      SafetensorsBuilder.ofNames("w").save(directory.resolve(file + ".pt"));
    }
    assertThat(TrainingRun.of(TestCheckpoints.discover(directory)).steps())
        .map(step ->
            step.path().replace("file:" + directory + "/", "") + (step.isFirst() ? "*" : ""))
        .containsExactlyInAnyOrder(expectedSteps.split(" ", -1));
  }
}
