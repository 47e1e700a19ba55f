#!/bin/sh
# Run the pipeline of the Git repository AURORA_PROJECT_URL in a fresh clone, on a cluster's node.
# Ray's own upload drops .git, without which DVC finds no project.
set -eu
: "${AURORA_PROJECT_URL:?must name the Git repository of an Aurora project}"

# `dvc repro`, which on SIGTERM is followed until its stage has saved and ended. dvc itself dies
# at once, but its output stays open for as long as the stage lives.
repro() {
    mkfifo .git/output
    (trap '' TERM && exec cat .git/output) &
    reader=$!
    dvc repro >.git/output &
    dvc=$!
    trap 'trap "" INT TERM; kill "$dvc" 2>/dev/null || :; wait "$reader"; exit 143' INT TERM
    wait "$reader"
    wait "$dvc"
    trap - INT TERM
}

clone=$(mktemp -d)
git clone --quiet -- "$AURORA_PROJECT_URL" "$clone"
cd "$clone"
git checkout --quiet "${AURORA_PROJECT_REVISION:-HEAD}" --

if dvc config core.remote >/dev/null 2>&1; then
    dvc pull --allow-missing
    repro
    # The run cache lets another clone restore these outputs without this clone's dvc.lock.
    dvc push --run-cache
    rm -rf "$clone"
else
    repro
    echo "The project has no DVC remote, so its outputs stay in $clone on $(uname -n)."
fi
