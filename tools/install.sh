#!/usr/bin/env bash
# `make install`: makes or mends .venv, and installs cervai into it. It must run in macOS's bash 3.2.
# Usage, from the project's folder: install.sh [PYTHON] [TORCH_INDEX]
set -euo pipefail

chosen_python=${1:-}
chosen_index=${2:-}
oldest=$(sed -n 's/^requires-python = ">=3\.\([0-9]*\).*/\1/p' pyproject.toml)

fail() {
  echo "Error: $*" >&2
  exit 2
}

# Prints 12 for Python 3.12, and nothing for a program that does not run as Python 3.
minor_version() {
  { "$1" --version 2>&1 || true; } | sed -n 's/^Python 3\.\([0-9]*\).*/\1/p'
}

is_new_enough() {
  local minor
  minor=$(minor_version "$1")
  [ "${minor:-0}" -ge "$oldest" ]
}

# Debian and Ubuntu ship ensurepip, which `venv` needs, in a package of its own.
can_make_venv() {
  is_new_enough "$1" && "$1" -c 'import ensurepip, venv' 2>/dev/null
}

find_python() {
  local candidates=("$chosen_python") candidate minor
  if [ -z "$chosen_python" ]; then
    candidates=(python3)
    # Oldest first, since the newest Python often lacks wheels.
    for ((minor = oldest; minor < oldest + 10; minor++)); do candidates+=("python3.$minor"); done
  fi
  for candidate in "${candidates[@]}"; do
    if can_make_venv "$candidate"; then echo "$candidate" && return; fi
  done
  for candidate in "${candidates[@]}"; do
    if is_new_enough "$candidate"; then
      fail "$candidate cannot make a virtual environment. On Debian or Ubuntu, run:" \
        "sudo apt install python3.$(minor_version "$candidate")-venv"
    fi
  done
  minor=$(minor_version "${candidates[0]}")
  fail "cervai needs Python 3.$oldest or newer, but ${candidates[0]}" \
    "$([ -n "$minor" ] && echo "is 3.$minor" || echo "does not run as Python 3")." \
    "Install one, or name yours: make PYTHON=/path/to/python3.$oldest ..."
}

# After a move or a copy, an environment's scripts still point to where it was made.
has_own_pip() {
  local home
  home=$(.venv/bin/pip --version 2>/dev/null | sed -n 's|^pip [^ ]* from \(.*\)/lib[0-9]*/.*|\1|p')
  [ "$home" -ef .venv ]
}

is_usable() {
  is_new_enough .venv/bin/python || return 1
  # uv makes environments without pip, and so does an interrupted `venv`.
  [ -e .venv/bin/pip ] || .venv/bin/python -m ensurepip --default-pip >/dev/null 2>&1 || return 1
  has_own_pip
}

remake_venv() {
  local python
  python=$(find_python)
  if [ -L .venv ]; then
    fail ".venv is a link, but to no working environment of Python 3.$oldest or newer." \
      "Remove the link, or make the environment again where it points."
  elif [ -f .venv/pyvenv.cfg ]; then
    echo "The environment in .venv is incomplete, too old or moved, so it is made again."
    echo "The packages that it had are listed in .venv/earlier-packages.txt."
    find .venv -name '*.dist-info' | sed 's|.*/||; s/\.dist-info$//; s/-/==/' >>.venv/earlier-packages.txt
    rm -rf .venv/{bin,include,lib,lib64} # Whatever else is there may be the user's.
  elif [ -e .venv ] && [ -n "$(find .venv -type f)" ]; then
    fail ".venv is not a virtual environment. Move it away, and run make again."
  fi
  "$python" -m venv .venv
}

# Before cervai, whose requirements would otherwise bring PyPI's build.
install_torch() {
  local url=$1 requirements
  [[ $url == *://* ]] || url=https://download.pytorch.org/whl/$url
  read -ra requirements <<<"$(grep -owE 'torch(vision)?>=[0-9.]+' pyproject.toml | tr '\n' ' ')"
  shift
  .venv/bin/pip install --quiet --index-url "$url" "$@" "${requirements[@]}" ||
    fail "PyTorch could not be installed from $url. Check TORCH_INDEX, and the connection."
}

install() {
  echo "Installing cervai into .venv. The first time, this takes some minutes."
  [ ! -f .venv/installed ] || : >.venv/installed
  if [ "$index" != "$earlier_index" ]; then
    install_torch "$index" --force-reinstall # Any other build would satisfy pip.
    echo "$index" >.venv/torch-index
  elif [ -n "$index" ]; then
    install_torch "$index"
  fi
  .venv/bin/pip install --quiet --editable '.[dev]'
  pwd -P >.venv/installed
}

is_up_to_date() {
  [ "$(cat .venv/installed 2>/dev/null)" = "$(pwd -P)" ] && [ ! pyproject.toml -nt .venv/installed ] &&
    [ "$index" = "$earlier_index" ] && [ -x .venv/bin/cervai ] && is_new_enough .venv/bin/python
}

case $OSTYPE in
  msys* | cygwin*) fail "On Windows, install with pip, or use WSL. See docs/install.md." ;;
esac

earlier_index=$(cat .venv/torch-index 2>/dev/null || true)
index=${chosen_index:-$earlier_index}
if ! is_up_to_date; then
  is_usable || remake_venv
  install
fi
if [ -n "$chosen_python" ] &&
  [ "$(minor_version "$chosen_python")" != "$(minor_version .venv/bin/python)" ]; then
  echo ".venv keeps its Python 3.$(minor_version .venv/bin/python). To use $chosen_python, delete .venv."
fi
