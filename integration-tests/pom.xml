<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tensorckpt</groupId>
    <artifactId>tensorckpt-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>tensorckpt-integration-tests</artifactId>
  <name>tensorckpt integration-tests</name>

  <properties>
    <maven.compiler.release>${java.specification.version}</maven.compiler.release>
    <!-- Turkish has its own upper and lower case of "i", and a decimal comma. -->
    <test.jvm.options>-Xmx1g -Duser.language=tr -Duser.country=TR</test.jvm.options>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.tensorckpt</groupId>
      <artifactId>tensorckpt-core</artifactId>
      <version>${project.version}</version>
      <type>test-jar</type>
      <scope>test</scope>
      <exclusions>
        <!-- The connector's jar has them, shaded. -->
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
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
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-minicluster</artifactId>
      <version>${hadoop.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-aws</artifactId>
      <version>${hadoop.version}</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <!-- S3Proxy runs in its own JVM, since its libraries clash with Spark's. -->
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <executions>
          <execution>
            <phase>pre-integration-test</phase>
            <goals>
              <goal>copy</goal>
            </goals>
            <configuration>
              <artifactItems>
                <artifactItem>
                  <groupId>org.gaul</groupId>
                  <artifactId>s3proxy</artifactId>
                  <version>4.1.0</version>
                  <classifier>jar-with-dependencies</classifier>
                  <destFileName>s3proxy.jar</destFileName>
                </artifactItem>
              </artifactItems>
              <outputDirectory>${project.build.directory}</outputDirectory>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <!-- After packaging, so that the tests get the shaded jar. -->
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <executions>
          <execution>
            <id>default-test</id>
            <phase>integration-test</phase>
          </execution>
        </executions>
        <configuration>
          <forkCount>2</forkCount>
          <!-- The slowest tests, in "cluster", then start first, and both JVMs end together. -->
          <runOrder>alphabetical</runOrder>
          <argLine>${test.jvm.options} ${spark.jvm.options} -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms1g -XX:MetaspaceSize=256m</argLine>
          <environmentVariables>
            <SPARK_HOME>${project.build.directory}/spark-home-${surefire.forkNumber}</SPARK_HOME>
            <SPARK_SCALA_VERSION>2.13</SPARK_SCALA_VERSION>
            <SPARK_LOCAL_HOSTNAME>127.0.0.1</SPARK_LOCAL_HOSTNAME>
          </environmentVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
