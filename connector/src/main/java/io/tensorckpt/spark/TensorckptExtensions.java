package io.tensorckpt.spark;

import io.tensorckpt.spark.internal.optimizer.Rules;
import org.apache.spark.sql.RuntimeConfig;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.SparkSessionExtensionsProvider;
import scala.runtime.BoxedUnit;

/**
 * Gives a session the SQL functions, {@code tensorckpt.`path`} and a quick {@code show()}. Where
 * Spark does not find it by itself, name it in {@code spark.sql.extensions}; the first {@code load}
 * does the same.
 */
public final class TensorckptExtensions implements SparkSessionExtensionsProvider {
  private static final String CATALOG_KEY = "spark.sql.catalog." + Tensorckpt.FORMAT;
  private static final String REDACTION_KEY = "spark.sql.redaction.options.regex";
  private static final String FILE_SYSTEM_OPTIONS = "^fs\\.";

  @Override
  public BoxedUnit apply(SparkSessionExtensions extensions) {
    Rules.onEachSession(extensions, TensorckptExtensions::install);
    Rules.injectAnalyzerRules(extensions);
    return BoxedUnit.UNIT;
  }

  /** Does nothing the second time. */
  public static void install(SparkSession session) {
    RuntimeConfig settings = session.conf();
    if (settings.getOption(CATALOG_KEY).isEmpty()) {
      settings.set(CATALOG_KEY, PathCatalog.class.getName());
    }
    // Spark prints a write's options in its plan, and does not know every store's secrets by name.
    String redacted = settings.get(REDACTION_KEY);
    if (!redacted.contains(FILE_SYSTEM_OPTIONS)) {
      settings.set(REDACTION_KEY, redacted + "|" + FILE_SYSTEM_OPTIONS);
    }
    Rules.install(session);
  }
}
