#!/usr/bin/env bash
# Installs depthjax and its pinned dependencies into .venv, without root. Usage: bash install.sh [cuda | cuda12 | tpu]
# Any python3 can run it: uv finds or downloads the Python of .python-version, which the dependencies have builds for.
set -euo pipefail
cd "$(dirname "$0")"

case "$*" in
  "" | cuda | cuda12 | tpu) ;;
  *) echo "Error: the argument must be one of cuda, cuda12 and tpu, not '$*'." >&2 && exit 2 ;;
esac
if [ ! -x .venv-uv/bin/uv ]; then
  python3 -m venv .venv-uv
  .venv-uv/bin/pip install --quiet uv
fi
.venv-uv/bin/uv venv --quiet --seed --allow-existing .venv
.venv-uv/bin/uv pip install --quiet --python .venv --requirements requirements.txt --editable ".${1:+[$1]}"
