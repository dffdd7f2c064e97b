# Sourced by the other scripts. `environment DIR REQUIREMENT...` makes a virtual environment, and installs into
# it at the versions in constraints.txt. PYTHON chooses the interpreter.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

environment() {
  local folder=$1 python=${PYTHON:-python3}
  shift
  if [ ! -x "$folder/bin/pip" ]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "anon_jax needs Python 3.11 or newer. Set PYTHON to one." >&2
      exit 1
    fi
    "$python" -m venv "$folder"
    # The pip that comes with Python 3.11 takes more than twice as long to resolve.
    "$folder/bin/pip" install --quiet -c "$root/constraints.txt" pip==26.3.1
  fi
  echo "Installing into $folder" >&2
  # Python compiles the few modules that are used on first import, which is faster than compiling them all.
  "$folder/bin/pip" install --quiet --no-compile -c "$root/constraints.txt" "$@"
}
