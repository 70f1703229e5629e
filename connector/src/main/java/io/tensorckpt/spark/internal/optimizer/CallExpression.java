package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.ScalaLists;
import java.io.Serializable;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.codegen.Block;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeBlock;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator;
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenContext;
import org.apache.spark.sql.catalyst.expressions.codegen.ExprCode;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.jspecify.annotations.Nullable;
import scala.collection.immutable.IndexedSeq;
import scala.collection.immutable.Seq;

/**
 * An expression that passes its arguments' values to {@link #apply}, from generated code or from
 * the interpreter. Generated code calls it as a {@code Function}, which any class loader has.
 *
 * <p>{@code Seq} and {@code IndexedSeq} are in {@code scala.collection} for Spark 3.5 and in its
 * {@code immutable} for Spark 4, so the two methods that name them exist in both forms.
 */
public abstract class CallExpression extends Expression
    implements Function<Object[], @Nullable Object>, Serializable {
  private static final long serialVersionUID = 1;

  final Seq<Expression> children;

  private transient @Nullable List<Expression> rowArguments;

  CallExpression(Seq<Expression> children) {
    this.children = children;
  }

  abstract CallExpression withArguments(Seq<Expression> arguments);

  final List<Expression> arguments() {
    return ScalaLists.toJava(children);
  }

  /** Returns the arguments whose values {@link #apply} receives for each row. */
  List<Expression> listRowArguments() {
    return arguments();
  }

  final Object[] evaluateArguments(InternalRow input) {
    if (rowArguments == null) {
      rowArguments = listRowArguments();
    }
    List<Expression> arguments = rowArguments;
    Object[] values = new Object[arguments.size()];
    for (int i = 0; i < values.length; i++) {
      values[i] = arguments.get(i).eval(input);
    }
    return values;
  }

  @Override
  @SuppressWarnings("NullAway")
  public @Nullable Object eval(InternalRow input) {
    return apply(evaluateArguments(input));
  }

  @Override
  public ExprCode doGenCode(CodegenContext context, ExprCode result) {
    StringBuilder code = new StringBuilder();
    StringJoiner values = new StringJoiner(", ", "new Object[] {", "}");
    for (Expression argument : listRowArguments()) {
      ExprCode computed = argument.genCode(context);
      code.append(computed.code()).append('\n');
      values.add("(" + computed.isNull() + ") ? null : (Object) (" + computed.value() + ")");
    }
    code.append(
        String.format(
            Locale.ROOT,
            "%1$s %2$s = (%1$s) %3$s.apply(%4$s);%nboolean %5$s = %2$s == null;",
            CodeGenerator.javaType(dataType()),
            result.value(),
            context.addReferenceObj("call", this, Function.class.getName()),
            values,
            result.isNull()));
    Block block = CatalystTrees.construct(CodeBlock.class, List.of(code.toString()), List.of());
    return result.copy(block, result.isNull(), result.value());
  }

  /** The compiler adds the other form, as a bridge. */
  @Override
  public Seq<Expression> children() {
    return children;
  }

  @Override
  public Expression withNewChildrenInternal(scala.collection.IndexedSeq<Expression> others) {
    return withArguments(toSeq(ScalaLists.toJava(others)));
  }

  public TreeNode<Expression> withNewChildrenInternal(IndexedSeq<Expression> others) {
    return withNewChildrenInternal((scala.collection.IndexedSeq<Expression>) others);
  }

  @Override
  public boolean nullable() {
    return true;
  }

  @Override
  public String toString() {
    return prettyName()
        + arguments().stream()
            .map(Expression::toString)
            .collect(Collectors.joining(", ", "(", ")"));
  }

  @Override
  public boolean canEqual(Object other) {
    return getClass().isInstance(other);
  }

  @SuppressWarnings("unchecked")
  static <T> Seq<T> toSeq(List<T> items) {
    return (Seq<T>) ScalaLists.of(items);
  }
}
