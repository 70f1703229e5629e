"""The files of a release, as `mvn verify` and the wheel's build leave them."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest
from conftest import ROOT

import tensorckpt

VERSION = ElementTree.parse(ROOT / "pom.xml").findtext("{*}version")
RELEASE_DIRECTORY = ROOT / "connector/target/release"
JARS = [ROOT / f"connector/target/tensorckpt-spark-{VERSION}.jar", Path(tensorckpt.jar())]
SERVICES = {
    "META-INF/services/org.apache.spark.sql.SparkSessionExtensionsProvider",
    "META-INF/services/org.apache.spark.sql.sources.DataSourceRegister",
}


def test_one_version_everywhere() -> None:
    output = subprocess.check_output([Path(sys.executable).with_name("tensorckpt"), "--version"], text=True)
    assert (output, tensorckpt.__version__, version("tensorckpt")) == (f"tensorckpt {VERSION}\n", VERSION, VERSION)
    assert f"\n## {VERSION}\n" in (ROOT / "CHANGELOG.md").read_text()
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    assert set(re.findall(r"tensorckpt(?:-spark)?[-:](\d+\.\d+\.\d+)", pages)) == {VERSION}


@pytest.mark.parametrize("jar", JARS, ids=lambda jar: jar.name)
def test_manifest_has_version_and_commit(jar: Path) -> None:
    with ZipFile(jar) as archive:
        manifest = dict(re.findall(r"(\S+): (\S+)", archive.read("META-INF/MANIFEST.MF").decode()))
    assert manifest["Implementation-Version"] == VERSION
    assert re.fullmatch("[0-9a-f]{40}(-dirty)?" if (ROOT / ".git").exists() else "unknown", manifest["Git-Commit"])


@pytest.mark.parametrize("jar", JARS, ids=lambda jar: jar.name)
def test_nothing_in_the_jar_can_clash_with_spark(jar: Path) -> None:
    """A class loader finds classes, resources and services by name, so each name must be the project's own."""
    with ZipFile(jar) as archive:
        files = {name for name in archive.namelist() if not name.endswith("/")}
        providers = [name for service in SERVICES for name in archive.read(service).decode().split()]
    own_or_inert = re.compile(r"io/tensorckpt/.*|META-INF/(MANIFEST\.MF|[\w-]*(LICENSE|NOTICE)(\.txt)?)")
    assert {name for name in files if not own_or_inert.fullmatch(name)} == SERVICES
    assert {f"{name.replace('.', '/')}.class" for name in providers} <= files
    assert "io/tensorckpt/shaded/pabeles/concurrency/GrowArray.class" in files


def test_published_pom_has_metadata_and_pulls_nothing() -> None:
    pom = ElementTree.parse(RELEASE_DIRECTORY / "pom.xml")
    assert [pom.findtext(f"{{*}}{tag}") for tag in ("artifactId", "version")] == ["tensorckpt-spark", VERSION]
    assert [tag for tag in ("parent", "dependency", "profile") if pom.find(f".//{{*}}{tag}") is not None] == []
    for path in ("{*}name", "{*}description", ".//{*}license/{*}url", ".//{*}developer/{*}name"):
        assert pom.findtext(path), path


@pytest.mark.parametrize(("classifier", "extension"), [("sources", "java"), ("javadoc", "html")])
def test_sources_and_javadoc_cover_core_and_connector(classifier: str, extension: str) -> None:
    with ZipFile(RELEASE_DIRECTORY / f"tensorckpt-spark-{VERSION}-{classifier}.jar") as archive:
        expected = {f"io/tensorckpt/{name}.{extension}" for name in ("kernel/Kernels", "spark/Tensorckpt")}
        assert expected <= set(archive.namelist())
