package io.tensorckpt.io;

import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;

/** The status of a file on the Hugging Face Hub, with the digest from the repository's listing. */
public final class HubFileStatus extends FileStatus {
  private static final long serialVersionUID = 1;

  private final String contentDigest;

  HubFileStatus(String path, long length, String contentDigest) {
    super(length, false, 0, 0, 0, new Path("/" + HubLocation.encodePathSegment(path)));
    this.contentDigest = contentDigest;
  }

  /**
   * Returns the SHA-256 of an LFS file, or the Git blob ID of another file, in hexadecimal. It is
   * any other text if the listing omits or masks the digest.
   */
  public String getContentDigest() {
    return contentDigest;
  }
}
