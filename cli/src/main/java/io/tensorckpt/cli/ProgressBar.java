package io.tensorckpt.cli;

import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.util.Formatting;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import org.jspecify.annotations.Nullable;

/** One line on the terminal that the launcher names, if any, following the executor. */
final class ProgressBar implements ProgressListener {
  private static final int WIDTH = 30;
  private static final long NANOS_BETWEEN_DRAWS = 100_000_000;
  private static final String ERASE = "\r\033[K";

  private @Nullable String terminal = System.getProperty("tensorckpt.terminal");
  private @Nullable String activity;
  private long tasks = 1;
  private long finished;
  private long bytes;
  private long lastDrawn = System.nanoTime();

  synchronized void show(String newActivity) {
    activity = newActivity;
    draw(newActivity + "...");
  }

  synchronized void hide() {
    draw("");
    activity = null;
  }

  @Override
  public synchronized void onJobStarted(int count) {
    tasks = Math.max(1, count);
    finished = 0;
    bytes = 0;
    drawBar();
  }

  @Override
  public synchronized void onTaskFinished(long bytesRead) {
    finished = Math.min(tasks, finished + 1);
    bytes += bytesRead;
    if (System.nanoTime() - lastDrawn > NANOS_BETWEEN_DRAWS) {
      drawBar();
    }
  }

  private void drawBar() {
    int filled = (int) (WIDTH * finished / tasks);
    String bar = "#".repeat(filled) + "-".repeat(WIDTH - filled);
    String read = bytes == 0 ? "" : "  " + Formatting.formatBytes(bytes);
    draw(activity + " [" + bar + "] " + 100 * finished / tasks + "%" + read);
  }

  private void draw(String line) {
    if (terminal == null || activity == null) {
      return;
    }
    lastDrawn = System.nanoTime();
    try (OutputStream out = new FileOutputStream(terminal, true)) {
      out.write((ERASE + line).getBytes(StandardCharsets.UTF_8));
    } catch (IOException closed) {
      terminal = null;
    }
  }
}
