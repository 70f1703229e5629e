package io.tensorckpt.spark.scan;

import io.tensorckpt.util.Formatting;
import io.tensorckpt.view.RowFilter;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.types.DataTypes;
import org.jspecify.annotations.Nullable;

/** The values of a column that the other side of a join has. */
record RuntimeFilter(List<String> columns, Set<String> values) implements RowFilter {
  /** Returns empty unless {@code predicate} is {@code column IN (literals)}. */
  static Optional<RuntimeFilter> of(Predicate predicate) {
    Expression[] operands = predicate.children();
    if (!predicate.name().equals("IN") || !(operands[0] instanceof NamedReference column)) {
      return Optional.empty();
    }
    Set<String> values = new HashSet<>();
    for (int i = 1; i < operands.length; i++) {
      // Under another collation, unequal strings may match.
      if (!(operands[i] instanceof Literal<?> literal)
          || !literal.dataType().equals(DataTypes.StringType)) {
        return Optional.empty();
      } else if (literal.value() != null) {
        values.add(literal.value().toString());
      }
    }
    return Optional.of(new RuntimeFilter(List.of(column.fieldNames()[0]), values));
  }

  @Override
  public boolean test(@Nullable Object[] row) {
    return row[0] instanceof String value && values.contains(value);
  }

  @Override
  public String toString() {
    return columns.get(0) + " IN (" + Formatting.formatCount(values.size(), "value") + ")";
  }
}
