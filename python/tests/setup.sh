# Shared by bin/test and bin/matrix. Tools and Sparks are kept in the user's cache directory.
spark_versions=(3.5.10 4.0.6 4.1.4 4.2.1 4.3.0)
oldest=${spark_versions[0]}
newest=${spark_versions[${#spark_versions[@]} - 1]}

tools=${TENSORCKPT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tensorckpt}/test
export SPARK_LOCAL_IP=127.0.0.1 AWS_EC2_METADATA_DISABLED=true TENSORCKPT_CDS=off
unset SPARK_HOME

# use_python COMMAND: the functions below then work in an environment of that Python.
use_python() {
  python=$1
  venv=$tools/$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
  export PATH=$venv/bin:$PATH
}
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 15))'; then
  echo "The tests need Python 3.15 as python3; found $(python3 --version)" >&2
  exit 2
fi
use_python python3

# PySpark 3.5 cannot pickle functions on the newest Python. Fails if this machine has no older one.
use_python_of_spark_3() {
  local candidate
  for candidate in ${SPARK3_PYTHON:-python3.11 /usr/bin/python3.11}; do
    if candidate=$(PYENV_VERSION=3.11 "$candidate" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null); then
      use_python "$candidate"
      return
    fi
  done
  return 1
}

install_tools() {
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
  "$venv/bin/pip" install --quiet --requirement python/tests/requirements.txt
}

get_spark_directory() {
  echo "$tools/spark-$1"
}

install_spark() {
  local directory
  directory=$(get_spark_directory "$1")
  [[ ! -d $directory ]] || return 0
  rm -rf "$directory.partial"
  "$venv/bin/pip" install --quiet --no-compile --target "$directory.partial" "pyspark==$1" &&
    mv "$directory.partial" "$directory"
}

build_wheel() {
  rm -rf target/wheel
  "$venv/bin/pip" wheel --quiet --no-deps --no-build-isolation --wheel-dir target/wheel .
}

# The tests see the package as users do: installed from a wheel.
install_package() {
  "$venv/bin/pip" install --quiet --no-deps --force-reinstall target/wheel/*.whl
}

# run_tests SPARK_VERSION PYTEST_ARGUMENT...
run_tests() {
  PYTHONPATH=$(get_spark_directory "$1") "$venv/bin/pytest" -p no:cacheprovider "${@:2}"
}

# Runs two commands at once, and prints the second one's output after the first's.
run_in_parallel() {
  local log second status=0
  log=$(mktemp)
  eval "$2" >"$log" 2>&1 &
  second=$!
  eval "$1" || status=1
  wait $second || status=1
  cat "$log"
  rm "$log"
  return $status
}
