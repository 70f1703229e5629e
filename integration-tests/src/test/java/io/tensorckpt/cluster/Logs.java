package io.tensorckpt.cluster;

import java.io.StringWriter;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.core.Appender;
import org.apache.logging.log4j.core.LoggerContext;
import org.apache.logging.log4j.core.appender.WriterAppender;
import org.apache.logging.log4j.core.config.Configuration;
import org.apache.logging.log4j.core.config.builder.api.ConfigurationBuilderFactory;
import org.apache.logging.log4j.core.layout.PatternLayout;

/** Captures the output of all loggers. */
final class Logs {
  private Logs() {}

  /** Returns everything that is logged at DEBUG or above while {@code action} runs. */
  static String capture(Runnable action) {
    StringWriter output = new StringWriter();
    LoggerContext context = LoggerContext.getContext(false);
    Configuration configuration = ConfigurationBuilderFactory.newConfigurationBuilder().build();
    context.reconfigure(configuration);
    Appender appender =
        WriterAppender.createAppender(
            PatternLayout.createDefaultLayout(), null, output, "said", false, true);
    appender.start();
    configuration
        .getRootLogger()
        .getAppenders()
        .keySet()
        .forEach(configuration.getRootLogger()::removeAppender);
    configuration.getRootLogger().addAppender(appender, null, null);
    configuration.getRootLogger().setLevel(Level.DEBUG);
    context.updateLoggers();
    try {
      action.run();
    } finally {
      context.reconfigure();
    }
    return output.toString();
  }
}
