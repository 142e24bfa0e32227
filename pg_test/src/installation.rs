//! A set of PostgreSQL programs.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{run, scratch};

/// The superuser of every cluster, and the database that it starts with.
pub(crate) const POSTGRES: &str = "postgres";

/// Copies of the template use OIDs from here on, which shows any code that takes one for signed.
const FIRST_OID: u32 = 1 << 31;
const OIDS_PER_COPY: u32 = 1 << 15;

/// An installed PostgreSQL, from which clusters are made.
#[derive(Clone, Debug)]
pub struct Installation {
    bindir: PathBuf,
    major: u32,
}

impl Installation {
    /// The server that has the extension under test.
    #[track_caller]
    pub fn under_test() -> Self {
        Self::from_variable("PARALLEL_APPLY_BINDIR")
    }

    /// A server of another major version, for an old publisher or an upgrade.
    #[track_caller]
    pub fn of_major(major: u32) -> Self {
        let installation = Self::from_variable(&format!("PARALLEL_APPLY_BINDIR_{major}"));
        assert_eq!(installation.major, major, "{installation:?}");
        installation
    }

    /// A server of the version under test that is built without assertions, and lacks the extension.
    ///
    /// A backlog with an aborted savepoint can trip an assertion in PostgreSQL 18's own walsender.
    #[track_caller]
    pub fn packaged() -> Self {
        Self::from_variable("PARALLEL_APPLY_BINDIR_PACKAGED")
    }

    /// The server whose programs are in `bindir`.
    #[track_caller]
    pub fn at(bindir: impl Into<PathBuf>) -> Self {
        let bindir = bindir.into();
        let version = run(Command::new(bindir.join("postgres")).arg("--version"));
        let major = version
            .split(|c: char| !c.is_ascii_digit())
            .find_map(|digits| digits.parse().ok())
            .expect("postgres prints its version");
        Self { bindir, major }
    }

    #[track_caller]
    fn from_variable(name: &str) -> Self {
        let Some(bindir) = env::var_os(name) else {
            panic!("{name} is not set: run this through make or scripts/cluster-test");
        };
        Self::at(bindir)
    }

    /// The major version, such as 18.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// The directory that holds the programs.
    pub fn bindir(&self) -> &Path {
        &self.bindir
    }

    /// A client program, cut off from the `PG` variables that lead to the user's own servers.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bindir.join(program));
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command.env("LC_ALL", "C");
        command
    }

    /// A program that touches data directories, and so runs as the account that owns them.
    pub fn server_command(&self, program: &str) -> Command {
        let mut command = self.command(program);
        scratch::as_server_user(&mut command);
        command
    }

    /// Makes a new cluster in `data`, with a system identifier of its own.
    #[track_caller]
    pub(crate) fn initdb(&self, data: &Path, arguments: &[String]) {
        run(self
            .server_command("initdb")
            .args(["--no-sync", "--auth=trust", "--locale=C", "--encoding=UTF8"])
            .args(["--username", POSTGRES])
            .args(arguments)
            .arg(data));
    }

    /// Fills `data` with a copy of a cluster that is made once, which is much faster than initdb.
    ///
    /// Table sync names its slots by system identifier and OIDs. Copies share the former, so each
    /// `number` has its own range of the latter.
    #[track_caller]
    pub(crate) fn copy_template(&self, data: &Path, number: u16) {
        static TEMPLATES: Mutex<BTreeMap<PathBuf, TempDir>> = Mutex::new(BTreeMap::new());
        let template = TEMPLATES
            .lock()
            .entry(self.bindir.clone())
            .or_insert_with(|| {
                let directory = scratch::directory("template");
                // Each copy has a whole segment copied, and then another written.
                self.initdb(&directory.path().join("data"), &["--wal-segsize=1".to_owned()]);
                directory
            })
            .path()
            .join("data");
        run(scratch::as_server_user(&mut Command::new("cp")).arg("-Rp").args([&template, data]));
        let first_oid = FIRST_OID + u32::from(number) * OIDS_PER_COPY;
        run(self.server_command("pg_resetwal").arg(format!("--next-oid={first_oid}")).arg(data));
    }
}
