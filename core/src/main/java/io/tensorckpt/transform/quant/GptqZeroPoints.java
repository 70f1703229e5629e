package io.tensorckpt.transform.quant;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.MappedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Converts the packed zero points of GPTQ v1, which are stored minus one, to those of v2. How the
 * one was subtracted depends on the producer.
 *
 * @param isSymmetric whether the config says that every zero point is the midpoint of the range
 */
record GptqZeroPoints(Encoding encoding, int bits, boolean isSymmetric)
    implements MappedSource.UnitMapper {
  enum Encoding {
    /** Each field wraps around independently: AutoGPTQ, auto-round, and GPTQModel from 7.8. */
    PER_FIELD,
    /** One subtraction per word, so 0 borrows from the next field, but for 3 bits: 7.0 to 7.7. */
    PER_WORD,
    /** One subtraction per word, for 3 bits with the first and last offsets swapped: before 7.0. */
    LEGACY_PER_WORD,
    /** The producer is unknown. A word is decoded only if per-field and per-word agree on it. */
    UNKNOWN
  }

  /** Under {@code meta}: a list of {@code name:version}. */
  private static final String PRODUCERS_KEY = "quantizer";

  private static final Pattern GPTQ_MODEL_VERSION =
      Pattern.compile("gptqmodel:\\s*v?(\\d{1,9})\\.(\\d{1,9}).*");
  private static final Pattern PER_FIELD_PRODUCERS =
      Pattern.compile("(auto[_-]?gptq|(intel/)?auto[_-]?round)(:.*)?");

  /** The lowest and the highest bit of each of the 32 3-bit fields in three words. */
  private static final int[] INT3_LOW_BITS = {0x49249249, 0x92492492, 0x24924924};

  private static final int[] INT3_HIGH_BITS = {0x24924924, 0x49249249, 0x92492492};

  static Encoding detectEncoding(ConfigSection settings) {
    JsonValue producers = settings.get("meta").get(PRODUCERS_KEY);
    List<String> tags =
        Stream.concat(Stream.of(producers), producers.items().stream())
            .map(tag -> tag.text().strip().toLowerCase(Locale.ROOT))
            .toList();
    List<Encoding> encodings =
        tags.stream()
            .filter(tag -> tag.startsWith("gptqmodel"))
            .map(GptqZeroPoints::parseGptqModelTag)
            .distinct()
            .toList();
    if (encodings.size() == 1 && encodings.get(0) != Encoding.UNKNOWN) {
      return encodings.get(0);
    } else if (settings.configs().isIgnored(PRODUCERS_KEY)) {
      return Encoding.PER_FIELD;
    } else if (!encodings.isEmpty()) {
      throw InvalidDataException.unsupported(
          "meta.quantizer '%.100s' does not identify one encoding of the zero points",
          String.join(" ", tags).strip());
    }
    boolean isPerField =
        tags.stream().anyMatch(PER_FIELD_PRODUCERS.asMatchPredicate())
            || Stream.of("model_file_base_name", "autoround_version")
                .anyMatch(settings.json().fields()::containsKey);
    return isPerField ? Encoding.PER_FIELD : Encoding.UNKNOWN;
  }

  private static Encoding parseGptqModelTag(String tag) {
    Matcher version = GPTQ_MODEL_VERSION.matcher(tag);
    if (!version.matches()) {
      return Encoding.UNKNOWN;
    }
    int major = Integer.parseInt(version.group(1));
    if (major < 7) {
      return Encoding.LEGACY_PER_WORD;
    }
    return major == 7 && Integer.parseInt(version.group(2)) < 8
        ? Encoding.PER_WORD
        : Encoding.PER_FIELD;
  }

  ByteSource convert(TensorDescriptor qzeros) {
    if (qzeros.shape().dim(1) % getWordsPerUnit() != 0) {
      throw new InvalidDataException(
          "3-bit qzeros must have a multiple of 3 columns, but its shape is %s", qzeros.shape());
    }
    return new MappedSource(qzeros.data(), this);
  }

  @Override
  public int unitBytes() {
    return getWordsPerUnit() * Integer.BYTES;
  }

  @Override
  public void apply(ByteBuffer units) {
    for (int offset = 0; offset < units.limit(); offset += unitBytes()) {
      boolean isMidpoint = isSymmetric && isMislabeledMidpoint(units, offset);
      long carry = 0;
      for (int index = 0; index < getWordsPerUnit(); index++) {
        int position = offset + index * Integer.BYTES;
        int stored = units.getInt(position);
        int highBits = getHighBits(index);
        // With each field's high bit cleared, no carry leaves a field. A field can span two words.
        long sum =
            Integer.toUnsignedLong(stored & ~highBits)
                + Integer.toUnsignedLong(getLowBits(index))
                + carry;
        carry = sum >>> Integer.SIZE;
        int perField = (int) sum ^ (stored & highBits);
        units.putInt(
            position, isMidpoint ? highBits : selectWord(perField, stored + getWordOffset(index)));
      }
    }
  }

  private int selectWord(int perField, int perWord) {
    if (bits == 3) {
      return encoding == Encoding.LEGACY_PER_WORD ? perWord : perField;
    } else if (encoding == Encoding.UNKNOWN && perField != perWord) {
      throw InvalidDataException.unsupported(
          "a GPTQ v1 zero point of 0 is ambiguous, because meta.quantizer names no known producer. To decode each field independently, as GPTQModel's loader does, set ignoreConfigKeys=%s",
          PRODUCERS_KEY);
    }
    return encoding == Encoding.PER_FIELD ? perField : perWord;
  }

  /** Whether the unit holds midpoints in v2 or per-word encoding, whatever the config declares. */
  private boolean isMislabeledMidpoint(ByteBuffer units, int offset) {
    boolean isVersion2 = true;
    boolean isPerWord = true;
    for (int index = 0; index < getWordsPerUnit(); index++) {
      int stored = units.getInt(offset + index * Integer.BYTES);
      isVersion2 &= stored == getHighBits(index);
      isPerWord &= stored + getWordOffset(index) == getHighBits(index);
    }
    return isVersion2 || isPerWord;
  }

  private int getWordsPerUnit() {
    return bits == 3 ? 3 : 1;
  }

  private int getLowBits(int index) {
    return bits == 3 ? INT3_LOW_BITS[index] : Integer.divideUnsigned(-1, (1 << bits) - 1);
  }

  private int getHighBits(int index) {
    return bits == 3 ? INT3_HIGH_BITS[index] : getLowBits(index) << (bits - 1);
  }

  private int getWordOffset(int index) {
    return getLowBits(getWordsPerUnit() - 1 - index);
  }
}
