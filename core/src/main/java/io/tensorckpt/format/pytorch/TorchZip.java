package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.format.pickle.PickleValues;
import io.tensorckpt.format.pickle.TorchStorage;
import io.tensorckpt.format.zip.ZipLocalHeaderScanner;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.function.LongFunction;
import java.util.regex.Pattern;

/** The zip archive of PyTorch 1.6 and later, and of TorchScript. */
public final class TorchZip {
  static final String DATA = "data.pkl";
  static final String CONSTANTS_PREFIX = "CONSTANTS";

  static final String CONSTANTS = "constants.pkl";
  private static final Pattern ROOT = Pattern.compile("(?is)([^/]*/)?data\\.pkl");
  private static final Pattern STORAGE = Pattern.compile("(?s)[^/]*/data/.*");

  private final PickleSession pickles;
  private final ArchiveMembers members;
  private final String directory;
  private final boolean bigEndian;

  TorchZip(ReadSession session, PickleSession pickles, ArchiveMembers members) throws IOException {
    this.pickles = pickles;
    this.members = members;
    List<String> roots = members.names().stream().filter(TorchZip::isRootPickle).toList();
    if (roots.isEmpty()) {
      throw new InvalidDataException("the archive's %s is missing: the save failed", DATA);
    } else if (roots.size() > 1) {
      // Torch, which ignores the case of a name, may load another one than this reader.
      throw new InvalidDataException("the archive has %d members named %s", roots.size(), DATA);
    }
    String root = roots.get(0);
    this.directory = root.substring(0, root.length() - DATA.length());
    this.bigEndian = members.isBigEndian(session, directory);
  }

  static void addConstants(PickleTraverser traverser, String prefix, List<Object> constants)
      throws IOException {
    for (int i = 0; i < constants.size(); i++) {
      traverser.add(prefix + ".c" + i, constants.get(i));
    }
  }

  static boolean isRootPickle(String member) {
    return ROOT.matcher(member).matches();
  }

  /** Torch writes a version member into every archive. */
  static boolean isVersionMember(String member) {
    return member.matches("[^/]*/(\\.data/)?version");
  }

  public static TorchZip open(HeaderContext context, PickleSession pickles, ByteSource archive)
      throws IOException {
    return new TorchZip(context.session(), pickles, ArchiveMembers.of(context, archive));
  }

  /**
   * Opens an unmodified single-storage archive from its local headers, without reading the central
   * directory.
   */
  public static TorchZip openFromLocalHeaders(
      ReadSession session, PickleSession pickles, ByteSource archive) throws IOException {
    Map<String, LongFunction<ByteSource>> members =
        ZipLocalHeaderScanner.read(session, archive, STORAGE.asMatchPredicate());
    return new TorchZip(session, pickles, new ArchiveMembers(members, LongFunction::apply));
  }

  public Object loadRoot() throws IOException {
    return load(DATA, "data/");
  }

  /**
   * Returns the tensors that TorchScript's code references, which include all weights of a frozen
   * module.
   */
  List<Object> loadConstants() throws IOException {
    return members.names().contains(directory + CONSTANTS)
        ? PickleValues.asSequence(load(CONSTANTS, "constants/"))
        : List.of();
  }

  private Object load(String pickle, String storageDirectory) throws IOException {
    return pickles
        .open(members.get(directory + pickle))
        .readPickle(persistentId -> {
          TorchStorage.Id id = TorchStorage.Id.of(persistentId);
          return members.createStorage(directory + storageDirectory + id.key(), id, bigEndian);
        });
  }
}
