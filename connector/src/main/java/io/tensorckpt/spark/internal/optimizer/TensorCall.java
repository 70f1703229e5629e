package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.kernel.MatmulBatch;
import io.tensorckpt.spark.function.CallEvaluator;
import io.tensorckpt.spark.function.TensorFunction;
import io.tensorckpt.spark.function.TensorResolver;
import io.tensorckpt.spark.function.TensorStruct;
import io.tensorckpt.spark.scan.StoredTensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;
import scala.collection.immutable.Seq;

/**
 * One call of a function in a plan. Unlike a {@code ScalarFunction} of structs, it takes part in
 * Spark's code generation, which saves three copies of each cell after a join.
 */
public final class TensorCall extends CallExpression {
  private static final long serialVersionUID = 1;

  private final TensorFunction function;

  /**
   * The indexes of the tensor arguments that hold a descriptor or a handle: see {@link
   * DescriptorPushdownRule} and {@link SharedWeightRule}.
   */
  private final List<Integer> descriptorIndexes;

  /**
   * Whether the result has a dtype and a shape, but no bytes: see {@link OutputSchemaInference}.
   */
  private final boolean isTypeOnly;

  private final Overflow overflow;

  /** What {@code tensor_load} returns; null for other functions, and for null arguments. */
  private final @Nullable StoredTensor loaded;

  private transient @Nullable CallEvaluator evaluator;

  /** Public, since Spark copies the nodes of a plan by reflection. */
  public TensorCall(
      TensorFunction function,
      Seq<Expression> children,
      List<Integer> described,
      boolean isTypeOnly,
      Overflow overflow,
      @Nullable StoredTensor loaded) {
    super(children);
    this.loaded = loaded;
    this.overflow = overflow;
    this.descriptorIndexes = described;
    this.isTypeOnly = isTypeOnly;
    this.function = function;
  }

  static TensorCall of(TensorFunction function, List<Expression> arguments) {
    List<DataType> types =
        function.resolveArgumentTypes(arguments.stream().map(Expression::dataType).toList());
    List<Expression> accepted = new ArrayList<>();
    for (int i = 0; i < arguments.size(); i++) {
      DataType from = arguments.get(i).dataType();
      if (!from.sameType(types.get(i)) && !Cast.canCast(from, types.get(i))) {
        throw function.createArgumentError(
            i, "it must be " + types.get(i).catalogString() + ", not " + from.catalogString());
      }
      accepted.add(
          from.sameType(types.get(i))
              ? arguments.get(i)
              : new Cast(arguments.get(i), types.get(i), scala.Option.empty()));
    }
    TensorCall call =
        new TensorCall(function, toSeq(accepted), List.of(), false, Overflow.ALLOW, null);
    return function == TensorFunction.LOAD ? call.withCurrentTensor() : call;
  }

  /** Resolves the arguments of {@code tensor_load}. It runs on the driver. */
  TensorCall withCurrentTensor() {
    List<String> texts = new ArrayList<>();
    for (Expression argument : arguments()) {
      if (!argument.foldable()) {
        throw function.createArgumentError(texts.size(), "it must be a constant");
      }
      Object value = argument.eval(new GenericInternalRow(0));
      if (value == null) {
        return this;
      }
      texts.add(value.toString());
    }
    TensorResolver resolver =
        Objects.requireNonNullElseGet(LoadBindingRule.findResolver(), TensorResolver::new);
    StoredTensor tensor = resolver.resolve(texts.get(0), texts.get(1));
    return new TensorCall(function, children, descriptorIndexes, isTypeOnly, overflow, tensor);
  }

  TensorFunction function() {
    return function;
  }

  boolean isTypeOnly() {
    return isTypeOnly;
  }

  TensorCall typeOnly() {
    return new TensorCall(function, children, descriptorIndexes, true, overflow, loaded);
  }

  TensorCall withOverflow(Overflow rule) {
    return new TensorCall(function, children, descriptorIndexes, isTypeOnly, rule, loaded);
  }

  TensorCall withDescribed(Predicate<Expression> holdsDescription) {
    List<Expression> arguments = arguments();
    List<Integer> indexes =
        IntStream.range(0, arguments.size())
            .filter(i -> descriptorIndexes.contains(i) || holdsDescription.test(arguments.get(i)))
            .boxed()
            .toList();
    return indexes.equals(descriptorIndexes)
        ? this
        : new TensorCall(function, children, indexes, isTypeOnly, overflow, loaded);
  }

  /**
   * Returns whether the argument at {@code index} is a tensor whose data the call reads from it.
   */
  boolean takesTensorBytes(int index) {
    return !isTypeOnly
        && function.isTensorParameter(index)
        && !descriptorIndexes.contains(index)
        && arguments().get(index).dataType() instanceof StructType;
  }

  /** Returns whether it multiplies a tensor of each row with one that many rows share. */
  boolean isBatchable() {
    return function == TensorFunction.MATMUL
        && !isTypeOnly
        && isSharedArgument(0) != isSharedArgument(1)
        && !arguments().get(isSharedArgument(0) ? 0 : 1).foldable();
  }

  private boolean isSharedArgument(int index) {
    Expression argument = arguments().get(index);
    return descriptorIndexes.contains(index)
        || argument instanceof Literal
        || (argument instanceof TensorCall call
            && IntStream.range(0, call.arguments().size()).allMatch(call::isSharedArgument));
  }

  @Override
  public @Nullable Object apply(Object[] values) {
    return evaluate(values, null);
  }

  /**
   * Like {@code eval}, but the elements of a product are valid only after {@code batch} is flushed.
   */
  @Nullable Object evaluateDeferred(InternalRow input, MatmulBatch batch) {
    return evaluate(evaluateArguments(input), batch);
  }

  private @Nullable Object evaluate(Object[] values, @Nullable MatmulBatch batch) {
    if (evaluator == null) {
      evaluator = createEvaluator();
    }
    if (loaded != null) {
      // Spark evaluates a local relation's rows during planning, before LoadBindingRule runs.
      TensorCall current = LoadBindingRule.findResolver() == null ? this : withCurrentTensor();
      return evaluator.load(Objects.requireNonNull(current.loaded));
    }
    GenericInternalRow row = new GenericInternalRow(values);
    return isTypeOnly ? evaluator.inferResult(row) : evaluator.evaluate(row, batch);
  }

  private CallEvaluator createEvaluator() {
    List<TensorStruct> structs =
        new ArrayList<>(
            function.findTensorStructs(arguments().stream().map(Expression::dataType).toList()));
    descriptorIndexes.forEach(index -> structs.set(index, structs.get(index).described()));
    List<@Nullable Object> literals = new ArrayList<>();
    arguments().forEach(argument -> literals.add(argument.foldable() ? argument : null));
    return new CallEvaluator(function, structs, overflow, literals);
  }

  @Override
  TensorCall withArguments(Seq<Expression> arguments) {
    return new TensorCall(function, arguments, descriptorIndexes, isTypeOnly, overflow, loaded);
  }

  @Override
  public DataType dataType() {
    return function.resultType();
  }

  @Override
  public boolean foldable() {
    return loaded == null && arguments().stream().allMatch(Expression::foldable);
  }

  @Override
  public String prettyName() {
    return function.sqlName();
  }

  @Override
  public int productArity() {
    return 6;
  }

  @Override
  public Object productElement(int index) {
    return Arrays.asList(function, children, descriptorIndexes, isTypeOnly, overflow, loaded)
        .get(index);
  }

  /** Equal calls are computed once for a row. */
  @Override
  public boolean equals(Object other) {
    return other instanceof TensorCall call
        && function == call.function
        && descriptorIndexes.equals(call.descriptorIndexes)
        && isTypeOnly == call.isTypeOnly
        && overflow == call.overflow
        && Objects.equals(loaded, call.loaded)
        && arguments().equals(call.arguments());
  }

  @Override
  public int hashCode() {
    return Objects.hash(function.name(), arguments());
  }
}
