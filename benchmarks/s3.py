"""A local S3Proxy that serves its own directory. It adds no latency, and shares the cores."""

import atexit
import socket
import subprocess
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from harness import ROOT

BUCKET = "benchmarks"
USER = "reader"
SECRET = "local-only"
REGION = "us-east-1"
CONNECTIONS = 16
S3PROXY = "org.gaul:s3proxy:2.6.0:jar:jar-with-dependencies"


def fetch_jars(hadoop: str, directory: Path) -> None:
    """Downloads the server, and writes the class path of the S3 client for version `hadoop` to `class-path`."""
    to_xml = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    (directory / "pom.xml").write_text(
        f"<project><modelVersion>4.0.0</modelVersion>{to_xml('io.tensorckpt', 's3-jars', 0)}<dependencies>"
        f"<dependency>{to_xml('org.apache.hadoop', 'hadoop-aws', hadoop)}</dependency></dependencies></project>"
    )
    maven = ["mvn", "--quiet", "--batch-mode", "-f", str(directory / "pom.xml")]
    subprocess.run(
        [*maven, "dependency:build-classpath", f"-Dmdep.outputFile={directory}/class-path"], cwd=ROOT, check=True
    )
    subprocess.run([*maven, "dependency:copy", f"-Dartifact={S3PROXY}", f"-DoutputDirectory={directory}"], check=True)


class Server:
    """Runs until this process ends."""

    def __init__(self, jars: Path, storage: Path) -> None:
        self.jars, self.storage = jars, storage
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._start()

    def get_spark_settings(self) -> dict[str, str]:
        s3a = {
            "endpoint": self.endpoint,
            "endpoint.region": REGION,
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": USER,
            "secret.key": SECRET,
        }
        settings = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
        return settings | {"spark.driver.extraClassPath": (self.jars / "class-path").read_text()}

    @cached_property
    def client(self) -> Any:
        config = Config(
            s3={"addressing_style": "path"},
            proxies={},
            max_pool_connections=CONNECTIONS,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        keys = {"aws_access_key_id": USER, "aws_secret_access_key": SECRET}
        return boto3.client("s3", REGION, endpoint_url=self.endpoint, config=config, **keys)

    def _start(self) -> None:
        (self.storage / BUCKET).mkdir(parents=True, exist_ok=True)
        settings = self.storage.with_suffix(".properties")
        settings.write_text(
            f"s3proxy.endpoint={self.endpoint}\ns3proxy.authorization=aws-v2-or-v4\ns3proxy.identity={USER}\n"
            f"s3proxy.credential={SECRET}\ns3proxy.ignore-unknown-headers=true\njclouds.provider=filesystem\n"
            f"jclouds.filesystem.basedir={self.storage.as_posix()}\n"
        )
        (jar,) = self.jars.glob("s3proxy-*.jar")
        log = self.storage.with_suffix(".log")
        with log.open("w") as output:
            command = ["java", "-Xmx768m", "-jar", str(jar), "--properties", str(settings)]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        atexit.register(process.kill)
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"S3Proxy did not start; see {log}")
