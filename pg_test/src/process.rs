//! Running programs, in the foreground and in the background.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::scratch;

/// Runs `command` to its end and returns its standard output. It must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("could not run {command:?}: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{command:?} failed with {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout.into_owned()
}

/// Sends `signal` to a process of one of the test's servers. Returns whether it still existed.
pub fn signal(pid: u32, signal: Signal) -> bool {
    // Zero and negative numbers would address whole groups of processes.
    let pid = i32::try_from(pid).ok().filter(|&pid| pid > 0);
    kill(Pid::from_raw(pid.expect("a process id")), signal).is_ok()
}

/// A program that runs beside the test. Dropping it kills the program.
pub struct Background {
    child: Child,
    description: String,
    directory: TempDir,
}

impl Background {
    /// Starts `command`, collecting both of its output streams.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let directory = scratch::directory("output");
        let output = fs::File::create(directory.path().join("output")).expect("an output file");
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone().expect("a second file descriptor"))
            .stderr(output)
            .spawn();
        match child {
            Ok(child) => Self { child, description: format!("{command:?}"), directory },
            Err(error) => panic!("could not run {command:?}: {error}"),
        }
    }

    /// Whether the program has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child process").is_none()
    }

    /// What the program has printed so far.
    pub fn output(&self) -> String {
        let bytes = fs::read(self.directory.path().join("output")).expect("the output file");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits for the program to end, and returns how it did and what it printed.
    pub fn try_wait(mut self) -> (ExitStatus, String) {
        (self.child.wait().expect("a child process"), self.output())
    }

    /// Waits for the program to succeed, and returns what it printed.
    #[track_caller]
    pub fn wait(self) -> String {
        let description = self.description.clone();
        let (status, output) = self.try_wait();
        assert!(status.success(), "{description} failed with {status}\n{output}");
        output
    }

    /// Ends a pgbench that was started with `--time`, as if that time were up.
    ///
    /// Its clients finish their transactions first, so none commits after this returns.
    #[track_caller]
    pub fn finish_pgbench(mut self) -> String {
        if self.is_running() {
            signal(self.child.id(), Signal::SIGALRM);
        }
        self.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Both fail only if the program is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
