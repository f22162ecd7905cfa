#!/usr/bin/env bash
# Makes .venv in this checkout, with the pipeline, FFCV and the test tools. Safe to run again.
#
#   --torch BUILD  cu130, cu126, cpu, or auto to choose from this machine's driver and cards.
#                  The first install chooses like auto, and later ones keep the build.
#   --conda        Take FFCV's libraries and a Python from conda-forge even as root.
#
# FFCV is built from source against OpenCV and libturbojpeg. As root on Debian or Ubuntu these come
# from apt. Otherwise, or with --conda, they come from conda-forge into .conda, with a Python.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

usage() {
  echo "Usage: ./install.sh [--conda] [--torch auto|cu130|cu126|cpu]" >&2
  exit 2
}

use_conda='' choice=$(cat .venv/torch-build 2>/dev/null || echo auto)
while (($#)); do
  case $1 in
    --conda) use_conda=yes ;;
    --torch) (($# > 1)) || usage; choice=$2; shift ;;
    --torch=*) choice=${1#*=} ;;
    *) usage ;;
  esac
  shift
done
[[ $choice =~ ^(auto|cu130|cu126|cpu)$ ]] || usage

# Prints the build that suits this machine's GPUs, or nothing if it has none. cu130 needs driver 580
# and compute capability 7.5 or later. cu126 needs driver 525 and a capability from 5.0 to 9.x.
build_for_gpus() {
  local drivers driver capabilities oldest newest
  drivers=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
  driver=${drivers%%.*}
  # Drivers that are too old for either build do not know this field.
  capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | grep -E '^[0-9]+\.' | sort -n || true)
  oldest=$(head -n 1 <<<"${capabilities//./}") newest=$(tail -n 1 <<<"${capabilities//./}")
  if ((driver >= 580 && oldest >= 75)); then
    echo cu130
  elif ((driver >= 525 && oldest >= 50 && newest < 100)); then
    echo cu126
  else
    echo "No build of this PyTorch suits driver $driver with compute capability $(xargs <<<"${capabilities:-unknown}")." \
      "docs/install.md lists what each build needs. Upgrade the driver, or choose with --torch." >&2
    exit 1
  fi
}

if [[ $choice == auto ]]; then
  choice=$(build_for_gpus)
fi
pypi_build=cu130
build=${choice:-$pypi_build}

wanted=$({ pwd -P; echo "$choice"; cat install.sh requirements.txt pyproject.toml; } | sha256sum)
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
if [[ ! $use_conda && ! -e .conda/complete && $EUID == 0 && $python ]] && command -v apt-get >/dev/null; then
  from_apt
else
  from_conda_forge
fi

# An environment cannot be moved or given another Python, and two CUDA builds share file names.
origin="$(pwd -P) $python${build#"$pypi_build"}"
if [[ $(cat .venv/origin 2>/dev/null) != "$origin" ]]; then
  "$python" -m venv --clear .venv
  echo "$origin" >.venv/origin
fi
pip=(.venv/bin/python -m pip install --quiet --disable-pip-version-check)
echo "${choice:-auto}" >.venv/torch-build
echo "Installing PyTorch ($build) and the rest into .venv (about 6 GB)."
if [[ $build != "$pypi_build" ]]; then
  mapfile -t pins < <(grep -E '^torch(vision)?==' requirements.txt)
  "${pip[@]}" --index-url "https://download.pytorch.org/whl/$build" "${pins[@]}"
elif [[ ! $choice ]]; then
  echo "This machine has no GPU. If jobs will run on a V100 or with a driver below 580, use --torch cu126."
fi
"${pip[@]}" --requirement requirements.txt
# Not from pip's cache, where a wheel may be linked to other libraries.
ffcv_works || "${pip[@]}" --no-deps --no-cache-dir --force-reinstall ffcv==1.0.2
"${pip[@]}" --no-deps --editable .
.venv/bin/python -c "import ffcv"
echo "$wanted" >.venv/installed
echo "Installed in .venv."
