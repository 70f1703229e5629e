package io.tensorckpt.io;

import java.nio.ByteBuffer;
import java.util.zip.CRC32;
import java.util.zip.CRC32C;

/**
 * CRC-32 variants. Implements concatenation, which the JDK does not have: a CRC is a polynomial
 * over GF(2), and appending n bytes multiplies it by x^(8n).
 */
@SuppressWarnings("ImmutableEnumChecker") // The factors are never written again.
public enum Crc {
  ZIP(0xEDB88320),
  CASTAGNOLI(0x82F63B78);

  /** The generator polynomial, bit-reversed like the CRC values. */
  private final int polynomial;

  /** At index k, the factor that appending 2^k bytes applies. */
  private final int[] factors = new int[Long.SIZE];

  Crc(int polynomial) {
    this.polynomial = polynomial;
    factors[0] = Integer.MIN_VALUE >>> Byte.SIZE;
    for (int k = 1; k < factors.length; k++) {
      factors[k] = multiply(factors[k - 1], factors[k - 1]);
    }
  }

  /** Consumes the remaining bytes of {@code bytes} and returns their CRC. */
  public int compute(ByteBuffer bytes) {
    java.util.zip.Checksum checksum = this == ZIP ? new CRC32() : new CRC32C();
    checksum.update(bytes);
    return (int) checksum.getValue();
  }

  int concatenate(int first, int second, long secondLength) {
    for (long bits = secondLength; bits != 0; bits &= bits - 1) {
      first = multiply(first, factors[Long.numberOfTrailingZeros(bits)]);
    }
    return first ^ second;
  }

  private int multiply(int a, int b) {
    int product = 0;
    for (; a != 0; a <<= 1) {
      product ^= b & (a >> 31);
      b = (b >>> 1) ^ (polynomial & -(b & 1));
    }
    return product;
  }
}
