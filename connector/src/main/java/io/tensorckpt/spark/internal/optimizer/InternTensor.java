package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.InternedBytes;
import io.tensorckpt.spark.function.TensorStruct;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.util.TaskCompletionListener;
import org.jspecify.annotations.Nullable;
import scala.collection.immutable.Seq;

/**
 * Replaces the {@code data} of a tensor by the handle of {@link InternedBytes}, which is valid
 * until the task ends. The arguments are the tensor and the SHA-256 of its data; or else only a
 * tensor that is the same in all rows, which is then evaluated and hashed once.
 */
public final class InternTensor extends CallExpression {
  private static final long serialVersionUID = 1;

  private transient @Nullable Interner interner;

  /** Public, since Spark copies the nodes of a plan by reflection. */
  public InternTensor(Seq<Expression> children) {
    super(children);
  }

  static Expression of(Expression... arguments) {
    return new InternTensor(toSeq(List.of(arguments)));
  }

  /** One task's state, which keeps the bytes of its handles reachable. */
  private static final class Interner {
    private final Map<String, InternedBytes> bytesByDigest = new HashMap<>();
    private final TensorStruct fields;
    private @Nullable Object invariantResult;

    Interner(StructType type) {
      fields = TensorStruct.of(type);
      TaskContext task = TaskContext.get();
      if (task != null) {
        task.addTaskCompletionListener((TaskCompletionListener) context -> bytesByDigest.clear());
      }
    }

    @Nullable Object intern(@Nullable InternalRow tensor, @Nullable Object knownDigest) {
      if (tensor == null || fields.isNull(tensor)) {
        return null;
      }
      String digest =
          knownDigest == null
              ? DigestUtils.sha256Hex(tensor.getBinary(fields.data()))
              : knownDigest.toString();
      InternedBytes bytes =
          bytesByDigest.computeIfAbsent(
              digest, key -> InternedBytes.intern(key, () -> tensor.getBinary(fields.data())));
      return new GenericInternalRow(
          new Object[] {
            tensor.getUTF8String(fields.dtype()), tensor.getArray(fields.shape()), bytes.toHandle()
          });
    }
  }

  @Override
  List<Expression> listRowArguments() {
    List<Expression> arguments = arguments();
    return arguments.size() == 1 ? List.of() : arguments;
  }

  @Override
  public @Nullable Object apply(Object[] values) {
    if (interner == null) {
      interner = new Interner(getTensorType());
    }
    if (values.length > 0) {
      return interner.intern((InternalRow) values[0], values[1]);
    }
    if (interner.invariantResult == null) {
      Object tensor = arguments().get(0).eval(new GenericInternalRow(0));
      interner.invariantResult = interner.intern((InternalRow) tensor, null);
    }
    return interner.invariantResult;
  }

  private StructType getTensorType() {
    return (StructType) arguments().get(0).dataType();
  }

  @Override
  public DataType dataType() {
    TensorStruct indexes = TensorStruct.of(getTensorType());
    StructField[] fields = getTensorType().fields();
    return new StructType(
        new StructField[] {
          fields[indexes.dtype()], fields[indexes.shape()], fields[indexes.data()]
        });
  }

  @Override
  CallExpression withArguments(Seq<Expression> arguments) {
    return new InternTensor(arguments);
  }

  @Override
  public String prettyName() {
    return "intern_tensor";
  }

  @Override
  public int productArity() {
    return 1;
  }

  @Override
  public Object productElement(int index) {
    return children;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof InternTensor call && arguments().equals(call.arguments());
  }

  @Override
  public int hashCode() {
    return arguments().hashCode();
  }
}
