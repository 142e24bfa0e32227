# shellcheck shell=bash
# Installs missing build tools where it can, and otherwise names the command to run.

# It never asks for a password, which nobody may be there to give.
can_be_root() { ((EUID == 0)) || sudo -n true 2>/dev/null; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

update_package_lists() {
    ! can_be_root || as_root apt-get update -qq >&2
}

install_packages() {
    have apt-get || die "install your system's equivalent of these Debian packages: $*"
    can_be_root || die "some packages are missing. Run: sudo apt-get install $*"
    say "installing $*"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >&2
}

# need_component PROGRAM COMPONENT: a part of the Rust toolchain.
need_component() {
    "$1" --version &>/dev/null || rustup component add "$2" >&2 ||
        die "$1 is missing. Run: rustup component add $2"
}

have_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] ||
        compgen -G '/usr/lib/llvm*/lib/libclang.so*' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

need_build_tools() {
    local missing=()
    have cargo || die "cargo is missing. Install Rust, or add it to PATH."
    have cc || missing+=(gcc libc6-dev)
    have_libclang || missing+=(clang libclang-dev)
    ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
    # pgrx formats the bindings that it generates.
    need_component rustfmt rustfmt
}

# Sets $pgspot, which looks for ways to hijack an extension's script.
need_pgspot() {
    local version=0.9.4
    pgspot=$cache/pgspot-$version/bin/pgspot
    exclusively pgspot install_pgspot "$version"
}

install_pgspot() {
    [[ ! -x $pgspot ]] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "installing pgspot $1"
    python3 -m venv "${pgspot%/bin/*}"
    "${pgspot%/*}/pip" install --quiet --disable-pip-version-check "pgspot==$1" >&2
}
