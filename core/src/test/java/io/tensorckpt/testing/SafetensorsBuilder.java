package io.tensorckpt.testing;

import io.tensorckpt.codec.Encoder;
import io.tensorckpt.format.safetensors.SafetensorsHeader;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.DoubleStream;

/** Builds safetensors files. Elements beyond the given values are zeros in a sparse file. */
public final class SafetensorsBuilder {
  private final List<TensorDescriptor> tensors = new ArrayList<>();
  private final List<double[]> values = new ArrayList<>();
  private final Map<String, String> metadata = new LinkedHashMap<>();

  /** Returns a builder with the vector [1, 2] under each name. */
  public static SafetensorsBuilder ofNames(String... names) {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (String name : names) {
      weights.withTensor(name, 1, 2);
    }
    return weights;
  }

  /** Returns a descriptor whose file does not exist. */
  public static TensorDescriptor createDescriptor(String name, DType dtype, Shape shape) {
    StoredFile missingFile =
        new StoredFile("file:/" + name, dtype.byteCount(shape.numel()), 0, "", null);
    return new TensorDescriptor(name, dtype, shape, ByteSource.of(missingFile), missingFile);
  }

  /** Returns Gaussian values with the typical magnitude of trained weights. */
  public static double[] generateGaussian(long seed, int count) {
    Random random = new Random(seed);
    return DoubleStream.generate(() -> 0.02 * random.nextGaussian()).limit(count).toArray();
  }

  public SafetensorsBuilder withTensor(String name, double... vector) {
    return withTensor(name, DType.FLOAT32, Shape.of(vector.length), vector);
  }

  public SafetensorsBuilder withTensor(
      String name, DType dtype, Shape shape, double... leadingValues) {
    tensors.add(createDescriptor(name, dtype, shape));
    values.add(leadingValues);
    return this;
  }

  public SafetensorsBuilder withMetadata(String key, String value) {
    metadata.put(key, value);
    return this;
  }

  public Path save(Path file) throws IOException {
    Files.createDirectories(file.getParent());
    Files.write(file, SafetensorsHeader.encode(tensors, metadata));
    try (RandomAccessFile out = new RandomAccessFile(file.toFile(), "rw")) {
      for (int i = 0; i < tensors.size(); i++) {
        DType dtype = tensors.get(i).dtype();
        double[] leadingValues = values.get(i);
        ByteBuffer bytes = ByteBuffer.allocate((int) dtype.byteCount(leadingValues.length));
        new Encoder(dtype)
            .encode(leadingValues, 0, leadingValues.length, bytes.order(ByteOrder.LITTLE_ENDIAN));
        long start = out.length();
        out.seek(start);
        out.write(bytes.array());
        out.setLength(start + tensors.get(i).data().length());
      }
    }
    return file;
  }

  /** Drops the file's last byte. */
  public static Path truncateLastByte(Path file) throws IOException {
    try (RandomAccessFile out = new RandomAccessFile(file.toFile(), "rw")) {
      out.setLength(out.length() - 1);
    }
    return file;
  }
}
