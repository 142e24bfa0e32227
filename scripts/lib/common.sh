# shellcheck shell=bash
# What every script starts with.

set -euo pipefail
shopt -s inherit_errexit nullglob
# Servers that root starts run as another user, who must be able to read what is made here.
umask 022

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
if ((EUID == 0)); then
    cache=/var/cache/parallel_apply
else
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/parallel_apply
fi

say() { echo "==> $*" >&2; }

die() {
    echo "error: $*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() {
    sed -n '2,/^$/s/^# \?//p' "$0" >&2
    exit 2
}

short_hash() { sha256sum <<<"$*" | cut -c1-12; }

# exclusively NAME COMMAND...: runs a command or a function, in one checkout at a time.
exclusively() {
    mkdir -p "$cache/locks"
    (
        flock 9
        "${@:2}"
    ) 9>"$cache/locks/$1"
}

source "$root/scripts/lib/tools.sh"
source "$root/scripts/lib/server.sh"
source "$root/scripts/lib/extension.sh"
source "$root/scripts/lib/stage.sh"
