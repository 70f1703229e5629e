package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.table.TensorTable;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.analysis.UnresolvedRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import scala.Function1;
import scala.runtime.AbstractPartialFunction;

/**
 * Resolves {@code tensorckpt.view.`path` WITH (options)}. A catalog receives the options only after
 * it has fixed the columns, which depend on them.
 */
final class PathOptionsRule extends Rule<LogicalPlan> {
  private static final class Resolver extends AbstractPartialFunction<LogicalPlan, LogicalPlan> {
    @Override
    public boolean isDefinedAt(LogicalPlan node) {
      if (!(node instanceof UnresolvedRelation relation)
          || relation.options().isEmpty()
          || relation.isStreaming()) {
        return false;
      }
      List<String> nameParts = getNameParts(relation);
      return nameParts.size() > 1 && nameParts.get(0).equalsIgnoreCase(TensorTable.FORMAT);
    }

    @Override
    @SuppressWarnings("unchecked")
    public <A extends LogicalPlan, B> B applyOrElse(A node, Function1<A, B> fallback) {
      if (!isDefinedAt(node)) {
        return fallback.apply(node);
      }
      UnresolvedRelation relation = (UnresolvedRelation) node;
      List<String> nameParts = getNameParts(relation);
      int last = nameParts.size() - 1;
      Map<String, String> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
      options.putAll(TensorTable.toOptions(nameParts.subList(1, last), nameParts.get(last)));
      options.putAll(relation.options().asCaseSensitiveMap());
      return (B) TableFunction.createRelation(options);
    }
  }

  /** Injects the rule before the resolution of tables. Spark 3.5 has no such hook, nor WITH. */
  static boolean inject(SparkSessionExtensions extensions) throws ReflectiveOperationException {
    Method inject =
        MethodUtils.getAccessibleMethod(
            SparkSessionExtensions.class, "injectHintResolutionRule", Function1.class);
    if (inject != null) {
      Function1<Object, Object> builder = session -> new PathOptionsRule();
      inject.invoke(extensions, builder);
    }
    return inject != null;
  }

  /** Spark runs the rule again for each subquery and view. */
  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    return plan.resolveOperatorsUp(new Resolver());
  }

  private static List<String> getNameParts(UnresolvedRelation relation) {
    return ScalaLists.toJava(relation.productElement(0));
  }
}
