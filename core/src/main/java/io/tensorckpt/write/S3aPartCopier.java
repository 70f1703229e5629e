package io.tensorckpt.write;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.commons.lang3.ClassUtils;
import org.apache.commons.lang3.StringUtils;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.hadoop.fs.CommonPathCapabilities;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.UploadHandle;
import org.apache.hadoop.util.functional.CallableRaisingIOE;

/**
 * Sends UploadPartCopy, which Hadoop's API does not offer, with S3A's own client and retry policy.
 * It calls public methods by reflection: S3A may be in another class loader, and uses version 1 of
 * the AWS SDK until Hadoop 3.3 and version 2 afterwards.
 */
record S3aPartCopier(FileSystem fileSystem, Path target, UploadHandle upload) {
  private static final String V1_MODEL = "com.amazonaws.services.s3.model.";
  private static final String V2_MODEL = "software.amazon.awssdk.services.s3.model.";
  private static final String REASON = "copy a part";
  private static final List<String> PART_FIELDS =
      List.of("eTag", "checksumCRC32", "checksumCRC32C", "checksumSHA1", "checksumSHA256");

  /** Returns false also with a customer's or client-side key, which a copy would have to apply. */
  static boolean isSupported(FileSystem fileSystem, Path path) throws IOException {
    return fileSystem.getClass().getName().endsWith(".S3AFileSystem")
        && fileSystem.hasPathCapability(path, CommonPathCapabilities.FS_MULTIPART_UPLOADER)
        && fileSystem.getConf().getBoolean("fs.s3a.multipart.uploads.enabled", true)
        && hasMethod(fileSystem, "getS3EncryptionAlgorithm")
        && !invoke(fileSystem, "getS3EncryptionAlgorithm").toString().equals("SSE_C");
  }

  /** Returns the SDK's description of the copied part, for {@link #completeUpload}. */
  Object copyPart(Concatenator.Part source, int partNumber) throws IOException {
    CallableRaisingIOE<Object> copy =
        () ->
            hasMethod(fileSystem, "getS3AInternals")
                ? copyWithSdkV2(source, partNumber)
                : copyWithSdkV1(source, partNumber);
    // The SDK retries by itself. S3A adds only retries after throttling, so a refusal comes soon.
    return invoke(
        invoke(fileSystem, "getWriteOperationHelper"), "retry", REASON, source.path(), false, copy);
  }

  void completeUpload(List<Object> parts, long length) throws IOException {
    Object helper = invoke(fileSystem, "getWriteOperationHelper");
    List<Object> arguments =
        new ArrayList<>(List.of(getKey(target), getUploadId(), new ArrayList<>(parts), length));
    if (!hasMethod(fileSystem, "getS3AInternals")) {
      // The state of S3Guard, which those versions still take.
      arguments.add(null);
    }
    invoke(helper, "commitUpload", arguments.toArray());
  }

  private Object copyWithSdkV2(Concatenator.Part source, int partNumber) throws IOException {
    Object request = createV2Builder("UploadPartCopyRequest");
    setRequestFields(request, source, partNumber, "", "Bucket");
    invoke(request, "copySourceRange", "bytes=" + source.offset() + "-" + getLastByte(source));
    Object client = invoke(invoke(fileSystem, "getS3AInternals"), "getAmazonS3Client", REASON);
    Object result =
        invoke(invoke(client, "uploadPartCopy", invoke(request, "build")), "copyPartResult");
    Object part = invoke(createV2Builder("CompletedPart"), "partNumber", partNumber);
    for (String field : PART_FIELDS) {
      if (invoke(result, field) instanceof String value) {
        invoke(part, field, value);
      }
    }
    return invoke(part, "build");
  }

  private Object copyWithSdkV1(Concatenator.Part source, int partNumber) throws IOException {
    Object request =
        reflect(() -> loadClass(V1_MODEL + "CopyPartRequest").getConstructor().newInstance());
    setRequestFields(request, source, partNumber, "with", "BucketName");
    invoke(request, "withFirstByte", source.offset());
    invoke(request, "withLastByte", getLastByte(source));
    Object client = invoke(fileSystem, "getAmazonS3ClientForTesting", REASON);
    return invoke(invoke(client, "copyPart", request), "getPartETag");
  }

  private void setRequestFields(
      Object request, Concatenator.Part source, int partNumber, String prefix, String bucketField)
      throws IOException {
    Object bucket = invoke(fileSystem, "getBucket");
    Map<String, Object> fields =
        Map.of(
            "Source" + bucketField,
            bucket,
            "SourceKey",
            getKey(new Path(source.path())),
            "Destination" + bucketField,
            bucket,
            "DestinationKey",
            getKey(target),
            "UploadId",
            getUploadId(),
            "PartNumber",
            partNumber);
    for (Map.Entry<String, Object> field : fields.entrySet()) {
      invoke(request, StringUtils.uncapitalize(prefix + field.getKey()), field.getValue());
    }
  }

  private static long getLastByte(Concatenator.Part part) {
    return part.offset() + part.length() - 1;
  }

  private String getUploadId() {
    return new String(upload.toByteArray(), StandardCharsets.UTF_8);
  }

  private Object getKey(Path path) throws IOException {
    return invoke(fileSystem, "pathToKey", path);
  }

  private Object createV2Builder(String className) throws IOException {
    return reflect(() -> loadClass(V2_MODEL + className).getMethod("builder").invoke(null));
  }

  private Class<?> loadClass(String name) throws ClassNotFoundException {
    return fileSystem.getClass().getClassLoader().loadClass(name);
  }

  private static boolean hasMethod(Object receiver, String name) {
    return MethodUtils.getAccessibleMethod(receiver.getClass(), name) != null;
  }

  private static Object invoke(Object receiver, String name, Object... arguments)
      throws IOException {
    return reflect(() -> findMethod(receiver, name, arguments).invoke(receiver, arguments));
  }

  /** The receiver's class may be private, so this takes the method from a public supertype. */
  private static Method findMethod(Object receiver, String name, Object... arguments)
      throws NoSuchMethodException {
    for (Class<?> type : ClassUtils.hierarchy(receiver.getClass(), ClassUtils.Interfaces.INCLUDE)) {
      for (Method method : type.getMethods()) {
        if (method.getName().equals(name)
            && Modifier.isPublic(method.getDeclaringClass().getModifiers())
            && ClassUtils.isAssignable(ClassUtils.toClass(arguments), method.getParameterTypes())) {
          return method;
        }
      }
    }
    throw new NoSuchMethodException(receiver.getClass().getName() + "." + name);
  }

  private interface ReflectiveCall {
    Object call() throws ReflectiveOperationException;
  }

  /** Rethrows what the called method throws, since S3A's retry policy depends on its type. */
  private static Object reflect(ReflectiveCall call) throws IOException {
    try {
      return call.call();
    } catch (InvocationTargetException e) {
      if (e.getCause() instanceof RuntimeException unchecked) {
        throw unchecked;
      }
      throw e.getCause() instanceof IOException failure ? failure : new IOException(e.getCause());
    } catch (ReflectiveOperationException e) {
      throw new IOException("this version of S3A is not supported for copies: " + e, e);
    }
  }
}
