package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.TensorFunction;
import io.tensorckpt.spark.function.TensorResolver;
import io.tensorckpt.spark.internal.SparkInternalApi;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.sql.catalyst.QueryPlanningTracker;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.jspecify.annotations.Nullable;

/**
 * Resolves each {@code tensor_load} again when a query is planned, so that a DataFrame or stream
 * that was analyzed earlier reads the current files.
 */
final class LoadBindingRule extends Rule<LogicalPlan> {
  /** Spark has one tracker for each query. Its analysis may be long before its other phases. */
  private static final Map<QueryPlanningTracker, Map<Boolean, TensorResolver>> RESOLVERS =
      Collections.synchronizedMap(new WeakHashMap<>());

  /** Returns the resolver of the query that this thread is planning, or null if there is none. */
  static @Nullable TensorResolver findResolver() {
    scala.Option<QueryPlanningTracker> tracker = QueryPlanningTracker.get();
    if (tracker.isEmpty()) {
      return null;
    }
    boolean isAnalyzed = tracker.get().phases().contains(QueryPlanningTracker.ANALYSIS());
    return RESOLVERS
        .computeIfAbsent(tracker.get(), key -> new ConcurrentHashMap<>())
        .computeIfAbsent(isAnalyzed, key -> new TensorResolver());
  }

  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    return SparkInternalApi.OPERANDS.callOrFallBack(() -> rebind(plan), () -> plan);
  }

  private static LogicalPlan rebind(LogicalPlan node) {
    return (LogicalPlan)
        node.mapChildren(LoadBindingRule::rebind).mapExpressions(LoadBindingRule::rebind);
  }

  private static Expression rebind(Expression expression) {
    return expression instanceof TensorCall call && call.function() == TensorFunction.LOAD
        ? call.withCurrentTensor()
        : expression.mapChildren(LoadBindingRule::rebind);
  }
}
