package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.PackagedCall;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.format.pickle.PickleValues;
import io.tensorckpt.format.pickle.TorchStorage;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * The output of {@code torch.package}: source files and pickles, which share one set of storages.
 */
final class PackageArchive {
  private static final String DATA_DIRECTORY = ".data/";
  private static final String MARKER_MEMBER = DATA_DIRECTORY + "extern_modules";
  private static final String STORAGE_SUFFIX = ".storage";

  private final HeaderContext context;
  private final PickleSession pickles;
  private final ArchiveMembers members;
  private final String directory;
  private final boolean bigEndian;

  /** TorchScript modules by their number. Each has pickles of its own. */
  private final Map<String, Object> scripts = new LinkedHashMap<>();

  PackageArchive(
      HeaderContext context, PickleSession pickles, ArchiveMembers members, String markerMember)
      throws IOException {
    this.context = context;
    this.pickles = pickles;
    this.members = members;
    this.directory = markerMember.substring(0, markerMember.length() - MARKER_MEMBER.length());
    this.bigEndian = members.isBigEndian(context.session(), directory);
  }

  static boolean isMarkerMember(String member) {
    return member.startsWith(MARKER_MEMBER, member.indexOf('/') + 1)
        && member.endsWith(MARKER_MEMBER);
  }

  void addTensors(PickleTraverser traverser) throws IOException {
    List<String> pickleMembers = new ArrayList<>();
    for (String member : members.names()) {
      boolean isResource =
          member.startsWith(directory)
              && !member.startsWith(directory + DATA_DIRECTORY)
              && !member.endsWith(".py");
      if (isResource && PickleSession.startsWithPickle(context.readHeadText(members.get(member)))) {
        pickleMembers.add(member);
      }
    }
    for (String member : pickleMembers) {
      String name = pickleMembers.size() > 1 ? member.substring(directory.length()) : null;
      traverser.add(name, pickles.open(members.get(member)).readPickle(this::loadPersistentId));
    }
    for (String script : scripts.keySet()) {
      List<Object> constants =
          PickleValues.asSequence(loadScriptPickle(script, TorchZip.CONSTANTS));
      TorchZip.addConstants(traverser, TorchZip.CONSTANTS_PREFIX + "." + script, constants);
    }
  }

  private Object loadPersistentId(Object id) throws IOException {
    PackagedCall packaged = PackagedCall.find(id);
    if (packaged == null) {
      return loadStorage(id);
    }
    String script = packaged.script();
    if (script == null) {
      return packaged.call();
    }
    Object module = scripts.get(script);
    if (module == null) {
      module = loadScriptPickle(script, TorchZip.DATA);
      scripts.put(script, module);
    }
    return module;
  }

  private Object loadScriptPickle(String script, String pickle) throws IOException {
    String member = directory + DATA_DIRECTORY + "ts_code/" + script + "/" + pickle;
    return pickles.open(members.get(member)).readPickle(this::loadStorage);
  }

  /** Python's pickles identify a storage by number, and TorchScript's by file name. */
  private TorchStorage loadStorage(Object persistentId) throws IOException {
    TorchStorage.Id id = TorchStorage.Id.of(persistentId);
    String file = id.key().endsWith(STORAGE_SUFFIX) ? id.key() : id.key() + STORAGE_SUFFIX;
    return members.createStorage(directory + DATA_DIRECTORY + file, id, bigEndian);
  }
}
