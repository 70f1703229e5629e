package io.tensorckpt.format.dcp;

import io.tensorckpt.format.Limits;
import io.tensorckpt.format.pickle.GlobalClassifier;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.TorchTensors;
import io.tensorckpt.format.pickle.UnnamedTensor;
import io.tensorckpt.format.pytorch.TorchZip;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;

/**
 * Opens one stored chunk: a {@code torch.save} archive that must hold a tensor of {@code dtype} and
 * {@code shape}.
 */
record ShardArchive(DType dtype, Shape shape, String file) implements HeaderPrefixedSource.Opener {
  @Override
  public boolean isChecksummed() {
    return true;
  }

  /** Planning opens no chunk, so this failure is the only report of its pickle. */
  private static void requireSafeGlobal(String name) {
    if (GlobalClassifier.isUnsafe(name)) {
      throw new InvalidDataException(
          FailureKind.UNSAFE, "unpickling a chunk can run code through %.100s", name);
    }
  }

  @Override
  public ByteSource open(ReadSession session, ByteSource archive, long length) {
    try (PickleSession pickles =
        new PickleSession(session, Limits.DEFAULT, ShardArchive::requireSafeGlobal)) {
      Object root = TorchZip.openFromLocalHeaders(session, pickles, archive).loadRoot();
      pickles.readRemainingEmbeddedPickles();
      UnnamedTensor tensor = new TorchTensors(pickles).find(root);
      String subclass = TorchTensors.findSubclassName(root);
      if (tensor == null && subclass != null) {
        throw InvalidDataException.unsupported(
            "the tensor subclass %s is unsupported in a distributed checkpoint; convert it with"
                + " dcp_to_torch_save",
            subclass);
      } else if (tensor == null || tensor.dtype() != dtype || !tensor.shape().equals(shape)) {
        throw new InvalidDataException(
            "the file is damaged: .metadata declares a chunk of %s %s, found %s",
            dtype, shape, tensor == null ? "no tensor" : tensor.dtype() + " " + tensor.shape());
      }
      return tensor.data();
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file, e);
    }
  }
}
