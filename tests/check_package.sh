#!/usr/bin/env bash
# Installs the package outside the checkout, from a wheel and from a git URL, and runs the main job.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
directory="$(mktemp -d)"
trap 'rm -rf "$directory"' EXIT
cd "$directory"

"$UV" build --quiet --wheel --out-dir dist "$repository"
"$UV" venv --quiet --python "$(cat "$repository/.python-version")" environment
install() { "$UV" pip install --quiet --python environment --reinstall-package ltr-cli "$1"; }

install dist/*.whl
environment/bin/ltr init > /dev/null
environment/bin/ltr run configs/yahoo_pbm.yaml dataset.queries=200 --out run 2> errors.txt ||
  { cat errors.txt; exit 1; }
if grep -Ei "nanobind|traceback|[a-z]Warning" errors.txt; then exit 1; fi
environment/bin/ltr report run

install "ltr-cli @ git+file://$repository"
environment/bin/ltr --version
environment/bin/ltr run configs/yahoo_pbm.yaml --dry-run > /dev/null
