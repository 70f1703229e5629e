<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tensorckpt</groupId>
    <artifactId>tensorckpt-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>tensorckpt-examples</artifactId>
  <name>tensorckpt examples</name>

  <dependencies>
    <dependency>
      <groupId>io.tensorckpt</groupId>
      <artifactId>tensorckpt-spark</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.13</artifactId>
      <version>${spark.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>tensorckpt-examples</finalName>
  </build>
</project>
