# shellcheck shell=bash
# Finds a PostgreSQL server, or sets one up in the cache.

# select_server SERVER: sets $pg_config and $major. SERVER is a major version or a pg_config.
select_server() {
    if [[ $1 =~ ^[0-9]+$ ]]; then
        pg_config=$(cached_server "$1")
    else
        pg_config=$(command -v "$1") || die "there is no program \"$1\". Set PG_CONFIG."
        pg_config=$(realpath -s "$pg_config")
    fi
    major=$("$pg_config" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/')
    grep -q "^pg$major = " "$root/Cargo.toml" ||
        die "$pg_config belongs to PostgreSQL $major. Set PG_CONFIG to that of 16, 17 or 18."
    [[ -f $("$pg_config" --includedir-server)/postgres.h ]] ||
        die "the server's headers are missing. On Debian: apt-get install postgresql-server-dev-$major"
}

# cached_server MAJOR: prints the pg_config of a private server.
cached_server() {
    exclusively "pg$1" fetch_server "$1" >&2
    echo "$cache/pg$1/bin/pg_config"
}

fetch_server() {
    local prefix=$cache/pg$1
    local unfinished=$prefix.unfinished
    [[ -e $unfinished || ! -x $prefix/bin/pg_config ]] || return 0

    # A server records its prefix, so it cannot be set up elsewhere and then moved into place.
    say "setting up PostgreSQL $1 in $prefix"
    touch "$unfinished"
    rm -rf "$prefix"
    if have micromamba; then
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "postgresql=$1"
    else
        build_server "$1" "$prefix"
    fi
    rm "$unfinished"
}

build_server() {
    need_build_tools
    need_cargo_pgrx
    if ! { have bison && have flex && have perl && pkg-config --exists readline zlib icu-uc; }; then
        install_packages bison flex perl libreadline-dev zlib1g-dev libicu-dev
    fi
    local home=$cache/pgrx-$1
    rm -rf "$home"
    PGRX_HOME=$home "$cargo_pgrx" pgrx init "--pg$1" download --configure-flag=--with-ssl=openssl
    ln -s "$home/$1".*/pgrx-install "$2"
}
