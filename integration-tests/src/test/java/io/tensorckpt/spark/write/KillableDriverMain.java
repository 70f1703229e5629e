package io.tensorckpt.spark.write;

import io.tensorckpt.write.FaultInjector;
import io.tensorckpt.write.FaultInjector.Operation;
import java.io.ObjectInputStream;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Semaphore;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;

/**
 * Takes an overwrite to each stage at each location given on standard input, and waits to be
 * killed.
 */
final class KillableDriverMain {
  static final String READY = "waiting to be killed";

  enum Stage {
    IN_A_SHARD(Operation.CREATE, "", false),
    BEFORE_THE_INDEX(Operation.PUBLISH, ".index.json", false),
    BEFORE_OLD_FILE_REMOVAL(Operation.REMOVE, "/model.safetensors", false),
    AFTER_OLD_FILE_REMOVAL(Operation.REMOVE, ".pending", true);

    private final Operation operation;
    private final String pathSuffix;
    final boolean isCommitted;

    Stage(Operation operation, String pathSuffix, boolean isCommitted) {
      this.operation = operation;
      this.pathSuffix = pathSuffix;
      this.isCommitted = isCommitted;
    }

    boolean isReachedBy(FaultInjector.Call call) {
      return call.matches(operation, pathSuffix);
    }
  }

  private static final Semaphore ARRIVED = new Semaphore(0);

  private KillableDriverMain() {}

  public static void main(String[] arguments) throws Exception {
    List<?> locations = (List<?>) new ObjectInputStream(System.in).readObject();
    SparkSession spark =
        SparkSession.builder()
            .master("local[" + (locations.size() + 1) + "]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.ui.enabled", false)
            .getOrCreate();
    for (Object root : locations) {
      for (Stage stage : Stage.values()) {
        OutputLocation location = ((OutputLocation) root).child(stage.name());

        start(() -> {
          if (stage == Stage.IN_A_SHARD) {
            FaultInjectingSource.overwrite(spark, location, KillableDriverMain::haltTheLastTask);
          } else {
            FaultInjector injector =
                new FaultInjector(call -> {
                  if (stage.isReachedBy(call)) {
                    halt();
                  }
                });
            location.write(
                OutputLocation.NEW.rows(spark), SaveMode.Overwrite, "safetensors", injector);
          }
          throw new IllegalStateException("the write went past " + stage);
        });
        ARRIVED.acquire();
      }
    }
    System.out.println(READY);
    System.in.read();
    Runtime.getRuntime().halt(1);
  }

  private static void start(Callable<?> write) {
    new Thread(
            () -> {
              try {
                write.call();
              } catch (Exception e) {
                e.printStackTrace(System.err);
                Runtime.getRuntime().halt(1);
              }
            })
        .start();
  }

  private static void haltTheLastTask() {
    if (TaskContext.getPartitionId() == TaskContext.get().numPartitions() - 1) {
      halt();
    }
  }

  private static void halt() {
    ARRIVED.release();
    new Semaphore(0).acquireUninterruptibly();
  }
}
