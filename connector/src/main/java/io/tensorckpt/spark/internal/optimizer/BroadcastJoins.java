package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import org.apache.spark.sql.catalyst.plans.InnerLike;
import org.apache.spark.sql.catalyst.plans.LeftOuter$;
import org.apache.spark.sql.catalyst.plans.RightOuter$;
import org.apache.spark.sql.catalyst.plans.logical.BROADCAST$;
import org.apache.spark.sql.catalyst.plans.logical.HintInfo;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.JoinHint;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.internal.SQLConf;
import scala.Option;

/** Predicts and sets the side of a join that Spark broadcasts. */
final class BroadcastJoins {
  private BroadcastJoins() {}

  @SuppressWarnings("ReferenceEquality") // The sides of a self-join may be equal.
  static boolean isLeft(Join join, LogicalPlan side) {
    return side == join.left();
  }

  /** Returns whether the join's type permits a broadcast of {@code side}. */
  static boolean canBuild(Join join, LogicalPlan side) {
    Object outerType = isLeft(join, side) ? (Object) RightOuter$.MODULE$ : LeftOuter$.MODULE$;
    return join.joinType() instanceof InnerLike || join.joinType().equals(outerType);
  }

  static boolean hasBroadcastHint(Join join, LogicalPlan side) {
    Option<HintInfo> hint = isLeft(join, side) ? join.hint().leftHint() : join.hint().rightHint();
    return hint.isDefined() && hint.get().strategy().contains(BROADCAST$.MODULE$);
  }

  static boolean isBelowThreshold(LogicalPlan side) {
    return estimateBytes(side) <= (double) SQLConf.get().autoBroadcastJoinThreshold();
  }

  static double estimateBytes(LogicalPlan side) {
    return side.stats().sizeInBytes().doubleValue();
  }

  /** Returns the join with a hint to broadcast {@code side}, and no other hint. */
  static LogicalPlan withBroadcastHint(Join join, LogicalPlan side) {
    Option<HintInfo> hint = Option.apply(new HintInfo(Option.apply(BROADCAST$.MODULE$)));
    return CatalystTrees.copyWith(
        join,
        JoinHint.class,
        isLeft(join, side)
            ? new JoinHint(hint, Option.empty())
            : new JoinHint(Option.empty(), hint));
  }
}
