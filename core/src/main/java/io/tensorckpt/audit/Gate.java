package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import java.util.List;
import java.util.Map;

/**
 * Decides whether a checkpoint or a run passes, from the options {@code failOn} and {@code
 * allowIncomplete}.
 */
public record Gate(Severity failOn, boolean allowsIncomplete) {
  public static final Gate DEFAULT = of(new Options(Map.of()));

  public static Gate of(Options options) {
    return new Gate(options.get(Option.FAIL_ON), options.get(Option.ALLOW_INCOMPLETE));
  }

  public boolean passes(List<Finding> findings) {
    return findings.stream()
        .noneMatch(finding ->
            finding.severity().isAtLeast(failOn)
                || (!allowsIncomplete && finding.kind() == FindingKind.NOT_AUDITED));
  }
}
