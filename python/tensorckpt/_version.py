"""The version of the bundled jar."""

import re
from zipfile import ZipFile

from tensorckpt._session import jar


def read_version() -> str:
    with ZipFile(jar()) as archive:
        manifest = archive.read("META-INF/MANIFEST.MF").decode()
    [version] = re.findall(r"^Implementation-Version: (\S+)", manifest, re.MULTILINE)
    return str(version)
