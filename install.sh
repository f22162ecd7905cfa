#!/usr/bin/env bash
# Makes .venv in this checkout, with the pipeline, FFCV and the test tools. Safe to run again.
#
# FFCV is built from source against OpenCV and libturbojpeg. As root on Debian or Ubuntu these come
# from apt. Otherwise, or with --conda, they come from conda-forge into .conda, with a Python.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

case "${1:-}" in
  "" | --conda) ;;
  *) echo "Usage: ./install.sh [--conda]" >&2; exit 2 ;;
esac

wanted=$({ pwd -P; cat install.sh requirements.txt pyproject.toml; } | sha256sum)
ffcv_works() { .venv/bin/python -c "import ffcv" 2>/dev/null; }
if [[ $(cat .venv/installed 2>/dev/null) == "$wanted" ]] && ffcv_works; then
  echo "Already installed in .venv."
  exit
fi

supported_python() {
  for name in python3 python3.11 python3.12; do
    "$name" -c 'import sys
assert sys.version_info[:2] in [(3, 11), (3, 12)]
print(sys._base_executable)' 2>/dev/null && return
  done
}

from_apt() {
  local packages=(g++ pkg-config libopencv-imgproc-dev libturbojpeg0-dev)
  if [[ $python == /usr/bin/* ]]; then
    local name
    name=$(basename "$(realpath "$python")")
    packages+=("$name-venv" "$name-dev")
  fi
  if ! dpkg -s "${packages[@]}" &>/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
  fi
  export PKG_CONFIG_PATH=$PWD/scripts/opencv
}

# Debian's and Ubuntu's Python comes without pip. Anyone may download its package, if not install it.
venv_with_debians_pip() (
  python3 -m venv --without-pip "$1"
  cd "$1"
  mkdir -p lists/partial
  apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  "${apt[@]}" update
  "${apt[@]}" download python3-pip-whl
  dpkg-deb --extract python3-pip-whl*.deb .
  wheel=(usr/share/python-wheels/pip-*.whl)
  bin/python "${wheel[0]}/pip" install --quiet --no-index "${wheel[0]}"
)

from_conda_forge() {
  local prefix=$PWD/.conda conda
  local specs=("python 3.11.*" "libopencv 4.* headless*" libjpeg-turbo pkg-config)
  if ! command -v g++ >/dev/null; then
    echo "FFCV needs a C++ compiler, and there is no g++. On a cluster, try 'module load gcc'." >&2
    exit 1
  fi
  if [[ ! -e $prefix/complete ]]; then
    rm -rf "$prefix"
    if conda=$(type -P micromamba mamba conda | head -n 1; true) && [[ $conda ]]; then
      "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "${specs[@]}"
    else
      # With no conda here, the conda project's own library does the same job.
      local tools
      tools=$(mktemp -d)
      if python3 -c "import ensurepip" 2>/dev/null; then
        python3 -m venv "$tools"
      else
        venv_with_debians_pip "$tools"
      fi
      "$tools/bin/python" -m pip install --quiet py-rattler==0.30.0
      "$tools/bin/python" scripts/conda_create.py "$prefix" "${specs[@]}"
      rm -rf "$tools"
    fi
    touch "$prefix/complete"
  fi
  python=$prefix/bin/python
  export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig LDFLAGS=-Wl,-rpath,$prefix/lib
}

python=$(supported_python || true)
if [[ $# == 0 && ! -e .conda/complete && $EUID == 0 && $python ]] && command -v apt-get >/dev/null; then
  from_apt
else
  from_conda_forge
fi

# An environment cannot be moved, or given another Python.
origin="$(pwd -P) $python"
if [[ $(cat .venv/origin 2>/dev/null) != "$origin" ]]; then
  "$python" -m venv --clear .venv
  echo "$origin" >.venv/origin
fi
pip=(.venv/bin/python -m pip install --quiet --disable-pip-version-check)
echo "Installing PyTorch and the rest into .venv (about 6 GB)."
"${pip[@]}" --requirement requirements.txt
# Not from pip's cache, where a wheel may be linked to other libraries.
ffcv_works || "${pip[@]}" --no-deps --no-cache-dir --force-reinstall ffcv==1.0.2
"${pip[@]}" --no-deps --editable .
.venv/bin/python -c "import ffcv"
echo "$wanted" >.venv/installed
echo "Installed in .venv."
