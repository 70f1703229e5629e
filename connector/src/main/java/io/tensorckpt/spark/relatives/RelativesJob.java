package io.tensorckpt.spark.relatives;

import io.tensorckpt.similarity.Fingerprint;
import io.tensorckpt.similarity.ModelSketch;
import io.tensorckpt.similarity.Relative;
import io.tensorckpt.similarity.Similarity;
import io.tensorckpt.spark.exec.Serialized;
import io.tensorckpt.spark.report.Reports;
import io.tensorckpt.view.RelativesView;
import io.tensorckpt.view.RowValues;
import io.tensorckpt.view.StoredSketches;
import io.tensorckpt.view.ViewRow;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import scala.Tuple2;

/**
 * The steps of {@link NearestNeighborSearch}, as shuffles. Values are shuffled as bytes, which any
 * serializer supports.
 */
final class RelativesJob {
  private static final int PARTITION_BYTES = 32 << 20;

  private final Dataset<Row> stats;
  private final int top;

  RelativesJob(Dataset<Row> stats, int top) {
    this.stats =
        stats.selectExpr(
            StoredSketches.selectColumns(List.of(stats.columns())).toArray(String[]::new));
    this.top = top;
  }

  JavaRDD<Row> computeRows() {
    int count = top;
    JavaRDD<Row> tensors = stats.javaRDD();
    Map<String, Integer> columnIndices = RowValues.indexColumns(List.of(stats.columns()));
    JavaPairRDD<String, byte[]> models =
        tensors
            .flatMapToPair(
                row -> parseSketch(new RowValues(columnIndices, Reports.toJavaValues(row))))
            .groupByKey(4 * Math.max(1, tensors.getNumPartitions()))
            .map(model -> new ModelSketch(model._1(), deserializeAll(model._2())))
            .filter(ModelSketch::hasWeights)
            .mapToPair(model -> new Tuple2<>(model.checkpoint(), Serialized.serialize(model)));
    long modelCount = models.count();
    long bytes = models.values().map(serialized -> (long) serialized.length).fold(0L, Long::sum);
    // A model is shuffled once more for each model that has it as a candidate.
    int partitions =
        Math.max(
            models.getNumPartitions(),
            (int) (bytes * Fingerprint.getCandidateCount(top) / PARTITION_BYTES));
    JavaPairRDD<String, String> candidatePairs =
        models
            .map(model -> Serialized.<ModelSketch>deserialize(model._2()).computeFingerprint())
            .flatMapToPair(fingerprint -> {
              byte[] serialized = Serialized.serialize(fingerprint);
              return Arrays.stream(fingerprint.computeBuckets(modelCount))
                  .mapToObj(bucket -> new Tuple2<>(bucket, serialized))
                  .iterator();
            })
            .groupByKey()
            .flatMapToPair(bucket ->
                Fingerprint.findCandidates(bucket._1(), deserializeAll(bucket._2()), count).stream()
                    .map(it ->
                        new Tuple2<>(it.checkpoint(), new Tuple2<>(it.relative(), it.distance())))
                    .iterator())
            .groupByKey()
            .flatMapToPair(found -> {
              List<Fingerprint.Candidate> candidates = new ArrayList<>();
              found
                  ._2()
                  .forEach(it ->
                      candidates.add(new Fingerprint.Candidate(found._1(), it._1(), it._2())));
              return Fingerprint.selectCandidates(candidates, count).stream()
                  .map(it -> new Tuple2<>(it.relative(), it.checkpoint()))
                  .iterator();
            });
    return candidatePairs
        .join(models)
        .mapToPair(Tuple2::_2)
        .cogroup(models, partitions)
        .values()
        .flatMap(both -> findNearest(both._2().iterator().next(), both._1(), count));
  }

  private static Iterator<Tuple2<String, byte[]>> parseSketch(ViewRow row) {
    List<Tuple2<String, byte[]>> entries = new ArrayList<>(1);
    StoredSketches.parseRow(
        row,
        (checkpoint, entry) -> entries.add(new Tuple2<>(checkpoint, Serialized.serialize(entry))));
    return entries.iterator();
  }

  private static Iterator<Row> findNearest(byte[] serialized, Iterable<byte[]> relatives, int top) {
    ModelSketch model = Serialized.deserialize(serialized);
    List<Similarity> all =
        RelativesJob.<ModelSketch>deserializeAll(relatives).stream()
            .map(relative -> Similarity.of(model, relative))
            .toList();
    return Relative.rankAll(Similarity.selectNearest(all, top)).stream()
        .map(relative -> RowFactory.create(RelativesView.COLUMNS.toRow(relative).values()))
        .iterator();
  }

  private static <T> List<T> deserializeAll(Iterable<byte[]> serialized) {
    List<T> values = new ArrayList<>();
    serialized.forEach(each -> values.add(Serialized.deserialize(each)));
    return values;
  }
}
