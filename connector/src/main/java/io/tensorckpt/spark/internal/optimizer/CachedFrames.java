package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.table.TensorTable;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.function.Predicate;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.CacheManager;
import org.apache.spark.sql.execution.CachedData;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import scala.Function1;

/** Refreshes cached DataFrames. Spark's {@code refreshByPath} handles only its built-in sources. */
public final class CachedFrames {
  private CachedFrames() {}

  /** Recomputes each cached DataFrame that reads a table matching {@code isStale}. */
  public static void refresh(SparkSession session, Predicate<TensorTable> isStale) {
    if (!SparkInternalApi.CACHE_REFRESH.callOrFallBack(
        () -> recache(session, isStale), () -> false)) {
      session.catalog().clearCache();
    }
  }

  private static boolean recache(SparkSession session, Predicate<TensorTable> isStale)
      throws ReflectiveOperationException {
    Function1<CachedData, Object> condition =
        cached ->
            cached
                .plan()
                .find(node ->
                    node instanceof DataSourceV2Relation read
                        && read.table() instanceof TensorTable table
                        && isStale.test(table))
                .isDefined();
    Method recache =
        Arrays.stream(CacheManager.class.getDeclaredMethods())
            .filter(method -> method.getName().equals("recacheByCondition"))
            .findFirst()
            .orElseThrow(NoSuchMethodException::new);
    recache.setAccessible(true);
    recache.invoke(session.sharedState().cacheManager(), session, condition);
    return true;
  }
}
