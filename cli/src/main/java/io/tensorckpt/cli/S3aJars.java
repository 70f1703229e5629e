package io.tensorckpt.cli;

import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.net.URL;
import java.net.URLClassLoader;
import java.text.ParseException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.util.VersionInfo;
import org.apache.ivy.Ivy;
import org.apache.ivy.core.event.download.StartArtifactDownloadEvent;
import org.apache.ivy.core.module.id.ModuleRevisionId;
import org.apache.ivy.core.report.ArtifactDownloadReport;
import org.apache.ivy.core.report.ResolveReport;
import org.apache.ivy.core.resolve.ResolveOptions;
import org.apache.ivy.util.DefaultMessageLogger;
import org.apache.ivy.util.Message;
import org.jspecify.annotations.Nullable;

/** Hadoop's S3 connector and the AWS SDK, which are too large to install before they are needed. */
final class S3aJars {
  private static final String FILE_SYSTEM = "org/apache/hadoop/fs/s3a/S3AFileSystem.class";
  private static final int SILENT = -1;

  private S3aJars() {}

  /** Spark's threads and Hadoop's configuration inherit this thread's class loader. */
  static void addToThisThread(@Nullable String ivySettings, PrintWriter err) throws IOException {
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    if (loader.getResource(FILE_SYSTEM) != null) {
      return;
    }
    List<URL> jars = new ArrayList<>();
    for (ArtifactDownloadReport jar : resolve(ivySettings, err).getAllArtifactsReports()) {
      jars.add(jar.getLocalFile().toURI().toURL());
    }
    Thread.currentThread()
        .setContextClassLoader(new URLClassLoader(jars.toArray(URL[]::new), loader));
  }

  private static ResolveReport resolve(@Nullable String settings, PrintWriter err)
      throws IOException {
    Message.setDefaultLogger(new DefaultMessageLogger(SILENT));
    Ivy ivy = Ivy.newInstance();
    ivy.getLoggerEngine().setShowProgress(false);
    ivy.getEventManager()
        .addIvyListener(event -> {
          if (event instanceof StartArtifactDownloadEvent start
              && start.getArtifact().getExt().equals("jar")) {
            err.println("Fetching " + start.getArtifact().getModuleRevisionId() + ", once");
            err.flush();
          }
        });
    try {
      ivy.configure(
          settings == null
              ? S3aJars.class.getResource("ivysettings.xml")
              : new File(settings).toURI().toURL());
      ResolveReport report =
          ivy.resolve(
              ModuleRevisionId.newInstance(
                  "org.apache.hadoop", "hadoop-aws", VersionInfo.getVersion()),
              new ResolveOptions().setConfs(new String[] {"default"}).setOutputReport(false),
              false);
      if (report.hasError()) {
        throw new IOException("cannot fetch the jars for s3a: " + report.getAllProblemMessages());
      }
      return report;
    } catch (ParseException e) {
      throw new IOException("cannot fetch the jars for s3a: " + e.getMessage(), e);
    }
  }
}
