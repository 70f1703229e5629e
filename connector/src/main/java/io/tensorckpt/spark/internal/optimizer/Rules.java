package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.scan.TensorScan;
import java.util.List;
import java.util.function.Consumer;
import org.apache.spark.sql.ExperimentalMethods;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;

/** Installs the connector's functions and optimizer rules in a session. */
public final class Rules {
  private Rules() {}

  /** Idempotent. */
  public static void install(SparkSession session) {
    SparkInternalApi.FUNCTIONS.callOrFallBack(
        () -> FunctionRegistration.register(session), () -> false);
    SparkInternalApi.TABLE_FUNCTION.callOrFallBack(
        () -> FunctionRegistration.registerTableFunction(session), () -> false);
    SparkInternalApi.PREVIEW.callOrFallBack(() -> addRule(new PreviewRule(), session), () -> false);
    SparkInternalApi.OPERANDS.callOrFallBack(
        () ->
            addRule(new DescriptorPushdownRule(), session)
                && addRule(new LoadBindingRule(), session),
        () -> false);
    // Each of these rules depends on the arguments that those before it have marked or resolved.
    SparkInternalApi.SHARED_WEIGHTS.callOrFallBack(
        () -> addRule(new SharedWeightRule(), session), () -> false);
    SparkInternalApi.BATCHING.callOrFallBack(
        () -> addRule(new BatchingRule(), session), () -> false);
  }

  /** Adds the analyzer rules, which a session accepts only before it is created. */
  public static void injectAnalyzerRules(SparkSessionExtensions extensions) {
    SparkInternalApi.PATH_OPTIONS.callOrFallBack(
        () -> PathOptionsRule.inject(extensions), () -> false);
  }

  private static boolean addRule(Rule<LogicalPlan> rule, SparkSession session)
      throws ReflectiveOperationException {
    ExperimentalMethods methods = session.experimental();
    synchronized (methods) {
      List<Object> rules =
          ScalaLists.toJava(
              ExperimentalMethods.class.getMethod("extraOptimizations").invoke(methods));
      if (rules.stream().noneMatch(rule.getClass()::isInstance)) {
        rules.add(rule);
        ExperimentalMethods.class
            .getMethod("extraOptimizations_$eq", ScalaLists.SEQ)
            .invoke(methods, ScalaLists.of(rules));
      }
    }
    return true;
  }

  /**
   * Calls {@code action} for each new session, through a no-op rule: Spark has no direct callback.
   */
  public static void onEachSession(
      SparkSessionExtensions extensions, Consumer<SparkSession> action) {
    extensions.injectResolutionRule(session -> {
      action.accept(session);
      return new NoOpRule();
    });
  }

  private static final class NoOpRule extends Rule<LogicalPlan> {
    @Override
    public LogicalPlan apply(LogicalPlan plan) {
      return plan;
    }
  }

  static LogicalPlan withScan(DataSourceV2ScanRelation source, TensorScan<?, ?> scan) {
    return scan.equals(source.scan())
        ? source
        : CatalystTrees.copyWith(source, TensorScan.class, scan);
  }
}
