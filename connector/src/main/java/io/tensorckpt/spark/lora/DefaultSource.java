package io.tensorckpt.spark.lora;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.ExtractedLora;
import io.tensorckpt.engine.LoraExtraction;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.scan.ComputedRelation;
import io.tensorckpt.spark.scan.SparkTypes;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;

/**
 * The data source {@code io.tensorckpt.spark.lora}. Reading it writes the change from the option
 * {@code base} to the loaded path as an adapter in {@code output}, and gives one row about it.
 */
public final class DefaultSource implements RelationProvider {
  @Override
  public BaseRelation createRelation(
      SQLContext context, scala.collection.immutable.Map<String, String> parameters) {
    Map<String, String> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    options.putAll(ScalaLists.toJavaMap(parameters));
    LoraExtraction extraction =
        new LoraExtraction(
            takeOption(options, "base"),
            takeOption(options, "path"),
            takeOption(options, "output"),
            Integer.parseInt(takeOption(options, "rank")),
            Boolean.parseBoolean(options.remove("overwrite")));
    return new ComputedRelation(
        context,
        SparkTypes.toSchema(ExtractedLora.COLUMNS.getColumns()),
        () ->
            JavaSparkContext.fromSparkContext(context.sparkContext())
                .parallelize(
                    List.of(runExtraction(extraction, context.sparkSession(), options)), 1));
  }

  private static String takeOption(Map<String, String> options, String key) {
    String value = options.remove(key);
    if (value == null) {
      throw new IllegalArgumentException("extracting an adapter needs the option '" + key + "'");
    }
    return value;
  }

  private static Row runExtraction(
      LoraExtraction extraction, SparkSession session, Map<String, String> options) {
    Engine engine =
        new Engine(new SparkExecutor(session, options), SparkExecutor.getSessionDefaults(session));
    try {
      return RowFactory.create(
          ExtractedLora.COLUMNS.toRow(extraction.run(engine, options)).values());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
