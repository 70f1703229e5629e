package io.tensorckpt.io;

import java.io.IOException;
import java.io.InputStream;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** A response body whose reads time out. The JDK's request timeout ends with the headers. */
final class TimedBodyStream extends InputStream
    implements HttpResponse.BodySubscriber<InputStream> {
  private sealed interface Event {}

  private record Data(List<ByteBuffer> buffers) implements Event {}

  private record End(@Nullable Throwable failure) implements Event {}

  private final Duration timeout;
  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  private final CompletableFuture<Flow.Subscription> subscription = new CompletableFuture<>();
  private Iterator<ByteBuffer> buffers = Collections.emptyIterator();
  private ByteBuffer buffer = ByteBuffer.allocate(0);
  private volatile boolean isComplete;
  private boolean isAtEnd;

  /**
   * @param timeout the longest wait for the next bytes
   */
  TimedBodyStream(Duration timeout) {
    this.timeout = timeout;
  }

  @Override
  public CompletionStage<InputStream> getBody() {
    return CompletableFuture.completedStage(this);
  }

  @Override
  public void onSubscribe(Flow.Subscription given) {
    subscription.complete(given);
    given.request(2);
  }

  @Override
  public void onNext(List<ByteBuffer> received) {
    events.add(new Data(received));
  }

  @Override
  public void onError(Throwable failure) {
    events.add(new End(failure));
  }

  @Override
  public void onComplete() {
    isComplete = true;
    events.add(new End(null));
  }

  @Override
  public int read() throws IOException {
    return fillBuffer() ? buffer.get() & 0xFF : -1;
  }

  @Override
  public int read(byte[] destination, int offset, int maxCount) throws IOException {
    if (maxCount == 0 || !fillBuffer()) {
      return maxCount == 0 ? 0 : -1;
    }
    int count = Math.min(maxCount, buffer.remaining());
    buffer.get(destination, offset, count);
    return count;
  }

  private boolean fillBuffer() throws IOException {
    while (!buffer.hasRemaining() && !isAtEnd) {
      if (buffers.hasNext()) {
        buffer = buffers.next();
        continue;
      }
      Event event = awaitEvent();
      if (event instanceof Data data) {
        buffers = data.buffers.iterator();
        subscription.join().request(1);
      } else if (event instanceof End end && end.failure != null) {
        throw new IOException("the response ended early: " + end.failure.getMessage());
      } else {
        isAtEnd = true;
      }
    }
    return buffer.hasRemaining();
  }

  private Event awaitEvent() throws IOException {
    try {
      Event event = events.poll(timeout.toMillis(), TimeUnit.MILLISECONDS);
      if (event == null) {
        throw new HttpTimeoutException("the response stalled for " + timeout.toSeconds() + " s");
      }
      return event;
    } catch (InterruptedException e) {
      throw HttpTransport.restoreInterrupt();
    }
  }

  /** Closes the connection, unless the whole body was received. */
  @Override
  public void close() {
    if (!isComplete) {
      var unused = subscription.thenAccept(Flow.Subscription::cancel);
    }
  }
}
