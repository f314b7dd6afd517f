# Sourced by the other scripts: finds or installs dependencies, and builds.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Whatever needs no package manager is fetched into this folder.
deps=$PWD/build/deps
export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$deps/cuda:$deps/conda
export PATH=$deps/python/bin:$PATH:$deps/conda/bin
export PYTHONPATH=$deps/python${PYTHONPATH:+:$PYTHONPATH}
IFS=: read -ra prefixes <<<"$CMAKE_PREFIX_PATH:/usr/local:/usr"
conda=$(command -v micromamba mamba conda | head -n 1) || true
# nproc obeys OMP_NUM_THREADS, which machines that serve models often set to 1.
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS nproc)}

step() { printf '\n==> %s\n' "$*"; }
die() { echo "error: $*" >&2 && exit 1; }
has_program() { command -v "$1" >/dev/null; }

has_header() {
  local prefix
  for prefix in "${prefixes[@]}"; do
    [[ -e $prefix/include/$1 ]] && return
  done
  return 1
}

missing_apt=()
missing_conda=()

# want APT_PACKAGE CONDA_PACKAGE TEST...: notes the package as missing unless the test passes.
want() { "${@:3}" >/dev/null 2>&1 || { missing_apt+=("$1") && missing_conda+=("$2"); }; }

install_wanted() {
  ((${#missing_apt[@]})) || return 0
  local root=() action=create
  ((EUID == 0)) || root=(sudo)
  if has_program apt-get && { ((EUID == 0)) || sudo -n true 2>/dev/null || { [[ -z $conda ]] && has_program sudo; }; }; then
    step "Installing with apt-get: ${missing_apt[*]}"
    "${root[@]}" apt-get update -qq || echo "warning: going on with the package lists that are here" >&2
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing_apt[@]}"
  elif [[ -n $conda ]]; then
    step "Installing from conda-forge into $deps/conda: ${missing_conda[*]}"
    [[ -d $deps/conda/conda-meta ]] && action=install
    "$conda" "$action" -y -q -p "$deps/conda" --override-channels -c conda-forge "${missing_conda[@]}"
  else
    die "these are missing (by their Debian names): ${missing_apt[*]}." \
      "Install them, or name a folder that has them in CMAKE_PREFIX_PATH."
  fi
  missing_apt=()
  missing_conda=()
}

# pip_install FOLDER ARGUMENT...
pip_install() {
  want python3-pip pip python3 -m pip --version
  install_wanted
  step "Installing with pip into $1: ${*:2}"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install -q --disable-pip-version-check --upgrade --target "$@"
}

has_cuda() {
  local root
  for root in "${CUDAToolkit_ROOT:-}" "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${prefixes[@]}" /usr/local/cuda /opt/cuda; do
    [[ -n $root ]] && cuda_in "$root" && export CUDAToolkit_ROOT=$root && return
  done
  return 1
}

cuda_in() {
  local include
  for include in "$1"/include "$1"/targets/*/include; do
    [[ -e $include/nvrtc.h && -e $include/cublasLt.h ]] &&
      grep -qsE '^#define CUDA_VERSION (120[4-9][0-9]|12[1-9][0-9]{2}|(1[3-9]|[2-9][0-9])[0-9]{3})' "$include/cuda.h" && return
  done
  return 1
}

# NVIDIA's own wheels. A driver for CUDA 12 cannot load what CUDA 13 compiles.
fetch_cuda() {
  local wheels=(nvidia-cuda-{nvrtc,runtime,crt,cccl}'==13.0.*' 'nvidia-cublas==13.1.*') folder
  if [[ $(nvidia-smi 2>/dev/null) == *"CUDA Version: 12."* ]]; then
    wheels=(nvidia-{cuda-nvrtc,cuda-runtime,cuda-nvcc,cuda-cccl,cublas}-cu12'==12.9.*')
  fi
  step "There is no CUDA toolkit of version 12.4 or later; fetching NVRTC, cuBLASLt and their headers (about 600 MB)"
  rm -rf "$deps/wheels" "$deps/cuda"
  pip_install "$deps/wheels" --no-deps "${wheels[@]}"
  mkdir -p "$deps/wheels/merged"
  for folder in "$deps"/wheels/nvidia/*/{include,lib}; do
    [[ -d $folder ]] && cp -rlf "$folder" "$deps/wheels/merged"
  done
  mv "$deps/wheels/merged" "$deps/cuda"
  rm -rf "$deps/wheels"
  export CUDAToolkit_ROOT=$deps/cuda
}

has_recent_cmake() { cmake --version | grep -qE 'version (3\.(2[2-9]|[3-9][0-9])|[4-9])'; }

install_build_dependencies() {
  want g++ cxx-compiler has_program "${CXX:-c++}"
  want cmake cmake has_program cmake
  want libfmt-dev 'fmt<12' has_header fmt/format.h
  want nlohmann-json3-dev nlohmann_json has_header nlohmann/json_fwd.hpp
  want libspdlog-dev spdlog has_header spdlog/logger.h
  want libcli11-dev cli11 has_header CLI/App.hpp
  want libzstd-dev zstd-static has_header zstd.h
  want libpcre2-dev pcre2-static has_header pcre2.h
  want libxxhash-dev xxhash has_header xxhash.h
  # Ninja keeps every core busy where make would not, but is no reason to install anything by itself.
  if ((${#missing_apt[@]})) || ! has_program make; then want ninja-build ninja has_program ninja; fi
  install_wanted
  has_recent_cmake || { pip_install "$deps/python" cmake && hash -r; }
  has_cuda || fetch_cuda
}

want_test_tools() {
  # Version 2 is only headers. conda-forge's 3 needs a newer C++ runtime than the system's compiler may have.
  want catch2 'catch2<3' has_header catch2
  want python3 python has_program python3
}

want_lint_tools() {
  want_test_tools
  want clang-format clang-format has_program clang-format
  want clang-tidy clang-tools has_program clang-tidy
}

# need_modules REQUIREMENT...: installs the Python packages that cannot be imported.
need_modules() {
  local requirement missing=()
  for requirement; do
    python3 -c "import ${requirement%%[=<>]*}" 2>/dev/null || missing+=("$requirement")
  done
  ((${#missing[@]} == 0)) || pip_install "$deps/python" "${missing[@]}"
}

# What ruff and mypy report changes between releases.
lint_modules=(ruff==0.17.8 mypy==2.5.0 'nanobind>=2.9' numpy)

build_dir_of() { [[ $1 == release ]] && echo build || echo "build-$1"; }

# configure PRESET [OPTION...]
configure() {
  local generator=()
  [[ -e $(build_dir_of "$1")/CMakeCache.txt ]] || ! has_program ninja || generator=(-G Ninja)
  cmake --preset "$1" "${generator[@]}" --log-level=WARNING "${@:2}" >/dev/null
}
