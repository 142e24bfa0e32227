//! The directory that holds this process's clusters, and the account that owns it.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::unistd::{User, geteuid};
use tempfile::TempDir;

/// Waits until its input closes, then stops the servers under `$1` and removes it.
///
/// Only a separate process can clean up after Ctrl-C, an abort and SIGKILL alike.
const JANITOR: &str = r#"
trap '' HUP INT TERM
read -r _
for pid_file in "$1"/*/data/postmaster.pid; do
    read -r pid <"$pid_file" && kill -QUIT "$pid"
done
for _ in $(seq 100); do
    ls "$1"/*/data/postmaster.pid || break
    sleep 0.1
done
rm -rf "$1"
"#;

struct Scratch {
    path: PathBuf,
    _janitor: Child,
}

static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| {
    let path = TempDir::with_prefix("parallel_apply-")
        .expect("the temporary directory is writable")
        .keep();
    give_to_server_user(&path);
    let janitor = Command::new("sh")
        .args(["-c", JANITOR, "janitor"])
        .arg(&path)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("sh starts");
    Scratch { path, _janitor: janitor }
});

/// The account that servers run as, if it is not ours: PostgreSQL refuses to run as root.
static SERVER_USER: LazyLock<Option<User>> = LazyLock::new(|| {
    geteuid().is_root().then(|| {
        let user = User::from_name("nobody").ok().flatten();
        user.expect("the account \"nobody\" exists, for servers started by root")
    })
});

/// A new directory that servers can write to.
pub(crate) fn directory(name: &str) -> TempDir {
    let directory = TempDir::with_prefix_in(format!("{name}-"), &SCRATCH.path)
        .expect("the scratch directory is writable");
    give_to_server_user(directory.path());
    directory
}

/// Makes the servers' account the owner of `path`.
pub(crate) fn give_to_server_user(path: &Path) {
    if let Some(user) = &*SERVER_USER {
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
            .expect("root can change a file's owner");
    }
}

/// Makes `command` run as the servers' account, in a directory that this account can enter.
pub(crate) fn as_server_user(command: &mut Command) -> &mut Command {
    if let Some(user) = &*SERVER_USER {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir(&SCRATCH.path)
}
