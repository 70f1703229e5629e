package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.format.pickle.LegacyStream;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.format.pickle.RankLayouts;
import io.tensorckpt.format.zip.LocalHeader;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.util.Optional;

/** Every version of {@code torch.save}'s output, torch's other archives, and plain pickles. */
public final class PytorchFormat extends FormatReader {
  public PytorchFormat() {
    super("pytorch", "pt", "pth", "pt2", "ckpt", "bin", "pdparams", "pdopt", "pdtensor");
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    Optional<String> firstMember = LocalHeader.findMemberName(context.readHead());
    if (firstMember.isEmpty()) {
      return PickleSession.startsWithPickle(context) || TorchTar.matchesSignature(context);
    }
    if (isMarkerMember(firstMember.get())) {
      return true;
    }
    boolean isImpliedByName = extensions().contains(PathUtils.getExtension(context.file().path()));
    try {
      return ArchiveMembers.of(context, context.bytes()).names().stream()
          .anyMatch(member ->
              isMarkerMember(member) || (isImpliedByName && TorchZip.isVersionMember(member)));
    } catch (InvalidDataException | EOFException e) {
      // TorchScript writes its storages first, so a truncated file may contain no pickle.
      return firstMember.get().matches("(?s)[^/]*/(data/(\\d+|weights/.*)|version|\\.data/.*)")
          || isImpliedByName;
    }
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    try (PickleSession pickles = new PickleSession(context)) {
      PickleTraverser traverser = new PickleTraverser(context, pickles);
      if (LocalHeader.findMemberName(context.readHead()).isPresent()) {
        readZip(context, pickles, traverser);
      } else if (PickleSession.startsWithPickle(context)) {
        traverser.add(null, LegacyStream.read(pickles, context.bytes()));
      } else {
        traverser.add(null, TorchTar.read(context, pickles));
      }
      traverser.addGlobals();
    }
    return context.output().build();
  }

  /** Returns whether only torch writes {@code member}. Any zip archive may have a data.pkl. */
  public static boolean isTorchMember(String member) {
    return TorchZip.isVersionMember(member)
        || (isMarkerMember(member) && !TorchZip.isRootPickle(member));
  }

  private static boolean isMarkerMember(String member) {
    return TorchZip.isRootPickle(member)
        || ExportArchive.isMarkerMember(member)
        || PackageArchive.isMarkerMember(member);
  }

  private static void readZip(
      HeaderContext context, PickleSession pickles, PickleTraverser traverser) throws IOException {
    ArchiveMembers members = ArchiveMembers.of(context, context.bytes());
    Optional<String> packageMarker =
        members.names().stream().filter(PackageArchive::isMarkerMember).findFirst();
    if (packageMarker.isPresent()) {
      new PackageArchive(context, pickles, members, packageMarker.get()).addTensors(traverser);
    } else if (members.names().stream().anyMatch(ExportArchive::isMarkerMember)) {
      new ExportArchive(context, pickles, traverser, members).addTensors();
    } else {
      TorchZip zip = new TorchZip(context.session(), pickles, members);
      Object root = zip.loadRoot();
      context.output().setZeroLayout(RankLayouts.parseZeroLayout(context.file().name(), root));
      if (MegatronFileNames.isRankFile(context.file().path())) {
        MegatronModel.parseLegacy(root).ifPresent(context.output()::setNameMapper);
      }
      traverser.add(null, root);
      TorchZip.addConstants(traverser, TorchZip.CONSTANTS_PREFIX, zip.loadConstants());
    }
  }
}
