package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.onnx.GraphTensor.ResolvedTensor;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.io.IOException;

/** The location of a tensor's raw data in another file, as unparsed strings from the model. */
record ExternalData(String location, String offset, String length) {
  static final ExternalData NONE = new ExternalData("", "", "");

  ExternalData with(Property property) {
    return switch (property.key()) {
      case "location" -> new ExternalData(property.value(), offset, length);
      case "offset" -> new ExternalData(location, property.value(), length);
      case "length" -> new ExternalData(location, offset, property.value());
      default -> this;
    };
  }

  void addReferencedFile(HeaderContext context) throws IOException {
    try {
      context.siblings().find(location).ifPresent(context.output()::addReferencedFile);
    } catch (InvalidDataException invalidPath) {
      // resolve() throws the same error later, with the tensor's name.
    }
  }

  ResolvedTensor resolve(HeaderContext context, DType dtype, Shape shape) throws IOException {
    if (location.isEmpty() || dtype == DType.STRING) {
      throw new InvalidDataException(
          "the file is damaged: external data %s",
          location.isEmpty() ? "has no location" : "cannot hold strings");
    }
    StoredFile file = context.siblings().requireInsideDirectory(location);
    long start = parseNumber("offset", offset);
    long declared = parseNumber("length", length);
    // ONNX Runtime takes a length of zero to mean that none is given.
    if (declared != 0) {
      Tensor.checkLength(dtype, shape, declared);
    }
    long count = dtype.byteCount(shape.numel());
    try {
      return new ResolvedTensor(dtype, shape, ByteSource.of(file).slice(start, count), file);
    } catch (InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  private static long parseNumber(String key, String text) {
    if (!text.matches("\\d{0,18}")) {
      throw new InvalidDataException(
          "the file is damaged: the %s of external data is '%.40s'", key, text);
    }
    return text.isEmpty() ? 0 : Long.parseLong(text);
  }
}
