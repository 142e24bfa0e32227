# shellcheck shell=bash
# A private copy of the selected server, into which the extension can be installed.
#
# PostgreSQL finds its libraries and its share directory relative to the running program, after
# resolving links. So the programs are copied, and all else is a link into the original.

# stage_server PURPOSE: prints a directory under which the server's absolute paths repeat.
stage_server() {
    local name
    name=pg$major-$1-$(short_hash "$root" "$pg_config")
    exclusively "$name" make_stage "$cache/stage/$name"
    echo "$cache/stage/$name"
}

make_stage() {
    local stage=$1 bindir option directory directories
    bindir=$("$pg_config" --bindir)
    [[ -x $bindir/postgres ]] ||
        die "$bindir has no server. On Debian: apt-get install postgresql-$major"
    if ((EUID == 0)) && have runuser && ! runuser -u nobody -- test -x "$bindir/postgres"; then
        die "servers cannot run as root, and the user \"nobody\" cannot run $bindir/postgres"
    fi
    if [[ -e $stage/complete ]] && cmp -s "$bindir/postgres" "$stage$bindir/postgres"; then
        return
    fi

    directories=("$("$pg_config" --sharedir)/extension")
    for option in sharedir pkglibdir libdir includedir-server pkgincludedir includedir; do
        directories+=("$("$pg_config" "--$option")")
    done
    rm -rf "$stage"
    # These may lie within each other. Making them all first keeps each from becoming a link.
    mkdir -p "$stage$bindir" "${directories[@]/#/$stage}"
    cp "$bindir"/{postgres,initdb,createdb,dropdb,vacuumdb,psql,pgbench,pg_*} "$stage$bindir"
    for directory in "${directories[@]}"; do
        link_entries "$directory" "$stage"
    done
    is_relocated "$stage" || rewrite_prefix "$stage"
    is_relocated "$stage" || die "a copy of $bindir does not find its files in the new place"
    touch "$stage/complete"
}

is_relocated() {
    [[ $("$1$("$pg_config" --bindir)/pg_config" --pkglibdir) -ef $1$("$pg_config" --pkglibdir) ]]
}

# conda builds with a long dummy prefix and shortens it in the installed programs, padding each path
# with zero bytes. The compiler has by then put the dummy's length into the search for relative
# paths, which therefore never succeeds. The padding leaves room to move those paths once more.
rewrite_prefix() {
    local LC_ALL=C bindir prefix stage
    bindir=$("$pg_config" --bindir)
    prefix=$(sed 's/[][\.|$()*+?{}^:]/\\&/g' <<<"${bindir%/bin}")
    stage=$(sed 's/[\:&]/\\&/g' <<<"$1")
    LC_ALL=C sed -Ei \
        "s:($prefix/(lib|share|include|include/server)\x00)\x00{${#1}}:$stage\1:g" "$1$bindir"/*
}

link_entries() {
    local entry entries=()
    for entry in "$1"/*; do
        [[ ${entry##*/} == parallel_apply* || -e $2$entry || -L $2$entry ]] || entries+=("$entry")
    done
    ((${#entries[@]} == 0)) || ln -s -t "$2$1" "${entries[@]}"
}

# stage_extension PROFILE: builds the extension, and prints the bindir of a server that has it.
stage_extension() {
    local library stage
    library=$(build_extension "$1")
    stage=$(stage_server "$1")
    install_extension "$library" "$stage"
    echo "$stage$("$pg_config" --bindir)"
}
