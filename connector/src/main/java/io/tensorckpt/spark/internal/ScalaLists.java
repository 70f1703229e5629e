package io.tensorckpt.spark.internal;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.ExperimentalMethods;
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap;
import scala.Tuple2;
import scala.collection.Iterator;
import scala.collection.immutable.$colon$colon;
import scala.collection.immutable.Nil$;

/**
 * Converts Scala collections. {@code Seq} differs in 2.12 and 2.13, so no signature here uses it.
 */
public final class ScalaLists {
  /** The {@code Seq} class of the running Spark. */
  public static final Class<?> SEQ = findSeqClass();

  private ScalaLists() {}

  /** Returns a Scala list, which is a {@code Seq} in both Scala versions. */
  @SuppressWarnings({"unchecked", "rawtypes"})
  public static Object of(List<?> items) {
    scala.collection.immutable.List list = Nil$.MODULE$;
    for (int i = items.size() - 1; i >= 0; i--) {
      list = new $colon$colon(items.get(i), list);
    }
    return list;
  }

  @SuppressWarnings("unchecked")
  public static <T> List<T> toJava(Object iterable) {
    List<T> items = new ArrayList<>();
    for (Iterator<T> iterator = ((scala.collection.Iterable<T>) iterable).iterator();
        iterator.hasNext(); ) {
      items.add(iterator.next());
    }
    return items;
  }

  /** Preserves the case of keys, which Spark's option maps iterate in lower case. */
  public static Map<String, String> toJavaMap(Object map) {
    Map<String, String> entries = new HashMap<>();
    ScalaLists.<Tuple2<String, String>>toJava(
            map instanceof CaseInsensitiveMap<?> options ? options.originalMap() : map)
        .forEach(entry -> entries.put(entry._1(), entry._2()));
    return entries;
  }

  private static Class<?> findSeqClass() {
    try {
      return ExperimentalMethods.class.getMethod("extraOptimizations").getReturnType();
    } catch (NoSuchMethodException e) {
      throw new LinkageError("this Spark has no extraOptimizations", e);
    }
  }
}
