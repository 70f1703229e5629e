package io.tensorckpt.format.burn;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import java.io.IOException;
import java.util.regex.Pattern;

/** The two encodings of a named record, each detected by the start of its metadata. */
enum RecordSyntax {
  MESSAGE_PACK("[\\x82-\\x8f]\\xa8metadata[\\x80-\\x8f]\\xa5float"),
  JSON(RecordSyntax.JSON_OPENING + RecordSyntax.JSON_METADATA);

  /** A formatter may sort the keys, which puts {@code _b} first. */
  private static final String JSON_OPENING =
      Json.OBJECT_START_REGEX + "(\"_b\"\\s*:\\s*null\\s*,\\s*)?";

  private static final String JSON_METADATA =
      "\"metadata\"\\s*:\\s*\\{(\\s*\"(float|int|format|version|settings)\"\\s*:\\s*\"[^\"]*\"\\s*,?){3}";

  private static final Pattern ITEM_FIRST = Pattern.compile(JSON_OPENING + "\"item\"\\s*:");
  private static final Pattern METADATA_LAST = Pattern.compile(JSON_METADATA);

  private final Pattern signature;

  RecordSyntax(String signature) {
    this.signature = Pattern.compile(signature);
  }

  Pattern signature() {
    return signature;
  }

  /** Whether this is a JSON record whose keys were sorted, which puts the metadata last. */
  static boolean isSortedJson(HeaderContext context) throws IOException {
    return ITEM_FIRST.matcher(context.readHeadText()).lookingAt()
        && METADATA_LAST.matcher(context.readTailText(context.file())).find();
  }

  RecordTokenizer createTokenizer(CountingInput in) throws IOException {
    return this == JSON ? new JsonTokenizer(in) : new MessagePackTokenizer(in);
  }
}
