"""Find or install Java, and download Apache Kafka's jars with Maven."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

KAFKA_VERSION = "4.1.0"
CACHE = user_cache_path("modsieve-tests")

_LOW_OVERHEAD_JVM_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_TOOLS_DIRECTORY = CACHE / "java"
_APT_COMMAND = "apt-get install -y default-jre-headless maven"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>modsieve</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""


def build_java_command(heap_megabytes):
    """Return the command prefix that runs a Kafka class, installing what is missing."""
    CACHE.mkdir(parents=True, exist_ok=True)
    jar_directory = CACHE / f"kafka-{KAFKA_VERSION}"
    with FileLock(CACHE / "install.lock"):
        if not _find_java() or not (jar_directory.exists() or _find_executable("mvn")):
            _install_tools()
        if not jar_directory.exists():
            _download_jars(jar_directory)
    options = [*_LOW_OVERHEAD_JVM_OPTIONS, f"-Xmx{heap_megabytes}m"]
    return [_find_java(), *options, "-cp", f"{jar_directory}/*"]


def _find_executable(name):
    return shutil.which(name, path=f"{_TOOLS_DIRECTORY / 'bin'}{os.pathsep}{os.environ['PATH']}")


def _find_java():
    """Return the path of Java 17 or newer, or None."""
    java = _find_executable("java")
    if not java:
        return None
    output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version_match = re.search(r'version "(\d+)', output)
    if version_match and int(version_match[1]) >= 17:
        return java
    return None


def _install_tools():
    print("Installing Java and Maven for the test broker", file=sys.stderr)
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda:
        options = ["-qy", "-p", _TOOLS_DIRECTORY, "--override-channels", "-c", "conda-forge"]
        subprocess.run([conda, "create", *options, "openjdk>=17,<22", "maven"])
    elif shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(f"apt-get update && {_APT_COMMAND}", shell=True)
    if not (_find_java() and _find_executable("mvn")):
        command = f"sudo {_APT_COMMAND}"
        if sys.platform == "darwin":
            command = "brew install openjdk maven"
        raise RuntimeError(f"The Kafka tests need Java 17 or newer and Maven. Run: {command}")


def _download_jars(jar_directory):
    print(f"Downloading Apache Kafka {KAFKA_VERSION} (43 MB)", file=sys.stderr)
    (CACHE / "pom.xml").write_text(_POM)
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=partial"]
    path = f"{Path(_find_java()).parent}{os.pathsep}{os.environ['PATH']}"
    command = [_find_executable("mvn"), "-B", "-q", *goal]
    subprocess.run(command, cwd=CACHE, env=os.environ | {"PATH": path}, check=True)
    (CACHE / "partial").rename(jar_directory)
