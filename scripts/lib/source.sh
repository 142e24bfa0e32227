# shellcheck shell=bash
# Fetches PostgreSQL's source package, without root and without changing apt's configuration.

# cached_test_sources MAJOR: prints a directory that holds that version's src/test/perl and
# src/test/subscription.
cached_test_sources() {
    exclusively "tests$1" fetch_test_sources "$1" "$cache/tests$1" >&2
    echo "$cache/tests$1"
}

fetch_test_sources() {
    [[ ! -e $2/version ]] || return 0
    have apt-get || die "PostgreSQL's tests come from its source package, which takes apt"
    have bzip2 || install_packages bzip2
    say "fetching the source of PostgreSQL $1"
    rm -rf "$2"
    mkdir -p "$2"/apt/{parts,lists/partial}
    cd "$2/apt" || exit
    list_source_repositories "$1"

    local apt=(apt-get -qq -o "Dir::Etc::SourceList=/dev/null" -o "Dir::Etc::SourceParts=$PWD/parts"
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
    "${apt[@]}" update
    "${apt[@]}" source --download-only --only-source "postgresql-$1" ||
        die "there is no source package of PostgreSQL $1. $add_repository"
    local tarball=("postgresql-$1"_*.orig.tar.bz2)
    tar -xf "${tarball[0]}" -C "$2" --no-same-owner --strip-components 3 \
        --wildcards '*/src/test/perl' '*/src/test/subscription'
    rm -r "$2/apt"
    basename "${tarball[0]#*_}" .orig.tar.bz2 >"$2/version"
}

# list_source_repositories MAJOR: writes to parts/ where apt is to look.
list_source_repositories() {
    local file mirror
    update_package_lists
    if apt_offers "postgresql-$1"; then
        for file in /etc/apt/*.list /etc/apt/sources.list.d/*.{list,sources}; do
            sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" \
                >"parts/${file##*/}"
        done
    else
        # A release of Debian has one major version, and unstable has the newest.
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        [[ -n $mirror ]] || die "apt offers no PostgreSQL $1. $add_repository"
        echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" \
            >parts/unstable.list
    fi
}
