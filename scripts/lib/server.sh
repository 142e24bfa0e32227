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
        unpack_server "$1" "$prefix"
    fi
    rm "$unfinished"
}

# unpack_server MAJOR PREFIX: installing these packages would create a cluster and start it.
unpack_server() {
    local package
    have apt-get || die "there is no PostgreSQL $1 to test with. Install micromamba, to get one."
    update_package_lists
    apt_offers "postgresql-$1" || die "apt offers no PostgreSQL $1. $add_repository"
    mkdir -p "$2"
    cd "$2" || exit
    apt-get download -qq "postgresql-$1" "postgresql-client-$1" "postgresql-server-dev-$1"
    install_libraries "postgresql-$1"_*.deb "postgresql-client-$1"_*.deb
    for package in *.deb; do
        dpkg-deb --extract "$package" .
    done
    rm -- *.deb
    ln -s "usr/lib/postgresql/$1/bin" bin
}

# install_libraries DEB...: installs the shared libraries and the time zones that these depend on.
install_libraries() {
    local package needed=() missing
    for package; do
        mapfile -t -O ${#needed[@]} needed < <(dpkg-deb --field "$package" Depends |
            sed 's/, /\n/g' | grep -E '^(z?lib|tzdata)')
    done
    missing=$(apt-get satisfy --simulate --no-install-recommends "${needed[@]}" |
        awk '$1 == "Inst" { print $2 }')
    # shellcheck disable=SC2086
    [[ -z $missing ]] || install_packages $missing
}

apt_offers() { [[ -n $(apt-cache madison "$1") ]]; }

add_repository="PostgreSQL's own repository has every version. To add it, run:
    sudo apt-get install postgresql-common
    sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh"
