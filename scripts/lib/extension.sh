# shellcheck shell=bash
# Builds and installs the extension for the selected server.

# Prints the selected server's target directory. Changing between two servers of one major version
# within it would have pgrx generate its bindings again each time.
server_target() {
    case $pg_config in
    "$cache/pg$major/bin/pg_config") echo "$target" ;;
    *) echo "$target/pg$major-$(short_hash "$pg_config")" ;;
    esac
}

# extension_cargo SUBCOMMAND FEATURES [ARGUMENT...]: runs cargo on the extension's crate.
extension_cargo() (
    need_build_tools
    # conda-forge's headers include <xlocale.h>, which glibc has since merged into <locale.h>.
    if [[ $("$pg_config" --configure) == *-conda-* ]]; then
        mkdir -p "$cache/include"
        [[ -f $cache/include/xlocale.h ]] || echo '#include <locale.h>' >"$cache/include/xlocale.h"
        export CPATH=$cache/include
    fi
    cd "$root" || exit
    PGRX_PG_CONFIG_PATH=$pg_config CARGO_TARGET_DIR=$(server_target) \
        cargo "$1" --no-default-features --features "pg$major${2:+,$2}" "${@:3}"
)

# build_extension PROFILE: prints the path of the library. PROFILE is dev or release.
build_extension() {
    if [[ $1 == release ]]; then
        extension_cargo build "" --release >&2
        echo "$(server_target)/release/libparallel_apply.so"
    else
        extension_cargo build failpoints >&2
        echo "$(server_target)/debug/libparallel_apply.so"
    fi
}

# install_extension LIBRARY DESTDIR
install_extension() {
    local pkglibdir extensions file
    pkglibdir=$2$("$pg_config" --pkglibdir)
    extensions=$2$("$pg_config" --sharedir)/extension
    mkdir -p "$pkglibdir" "$extensions"
    [[ -w $pkglibdir && -w $extensions ]] || die "cannot write to $pkglibdir. Try again with sudo."
    replace 755 "$1" "$pkglibdir/parallel_apply.so"
    for file in "$root/parallel_apply.control" "$root"/sql/parallel_apply--*.sql; do
        replace 644 "$file" "$extensions/${file##*/}"
    done
}

# replace MODE FROM TO: overwriting a library in place would crash the servers that have it mapped.
replace() {
    install -m "$1" "$2" "$3.$$"
    mv -f "$3.$$" "$3"
}
