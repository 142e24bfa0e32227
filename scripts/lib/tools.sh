# shellcheck shell=bash
# Installs missing build tools where it can, and otherwise names the command to run.

install_packages() {
    local sudo=()
    have apt-get || die "install your system's equivalent of these Debian packages: $*"
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null || die "some tools are missing. Run: sudo apt-get install $*"
        sudo=(sudo)
    fi
    say "installing $*"
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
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

# Sets $cargo_pgrx to a cargo-pgrx of the same version as the pgrx crate.
need_cargo_pgrx() {
    local version
    version=$(sed -n 's/^pgrx = .*"=\([0-9.]*\)".*/\1/p' "$root/Cargo.toml")
    cargo_pgrx=$cache/cargo-pgrx-$version/bin/cargo-pgrx
    exclusively cargo-pgrx install_cargo_pgrx "$version"
}

install_cargo_pgrx() {
    [[ ! -x $cargo_pgrx ]] || return 0
    pkg-config --exists openssl 2>/dev/null || install_packages pkg-config libssl-dev
    say "building cargo-pgrx $1"
    # It does little work itself, so optimising it would cost more time than it saves.
    CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug \
        --root "${cargo_pgrx%/bin/*}" "cargo-pgrx@$1" >&2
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
