//! Running one variant with a profiler beside it.

use std::cell::{Cell, RefCell};
use std::io;
use std::process::Command;

use pg_test::{Node, Signal, signal};

use crate::variant::Variant;

pub struct Profiler {
    variant: String,
    command: Vec<String>,
    offered: RefCell<Vec<String>>,
    has_run: Cell<bool>,
}

impl Profiler {
    pub fn new(variant: String, command: Vec<String>) -> Self {
        Self { variant, command, offered: RefCell::default(), has_run: Cell::new(false) }
    }

    pub fn wants(&self, variant: &Variant) -> bool {
        self.offered.borrow_mut().push(variant.name());
        variant.name() == self.variant
    }

    pub fn around<T>(&self, publisher: &Node, subscriber: &Node, body: impl FnOnce() -> T) -> T {
        self.has_run.set(true);
        for (role, node) in [("publisher", publisher), ("subscriber", subscriber)] {
            let pid = node.postmaster_pid().expect("the server is running");
            eprintln!("  {role}: postmaster {pid}, port {}", node.port());
        }
        let Some((program, arguments)) = self.command.split_first() else {
            pause("start");
            let outcome = body();
            pause("clean up");
            return outcome;
        };
        let mut child = Command::new(program).args(arguments).spawn().expect("the profiler starts");
        let outcome = body();
        signal(child.id(), Signal::SIGINT);
        child.wait().expect("a child process");
        outcome
    }

    pub fn confirm_ran(&self) -> Result<(), String> {
        if self.has_run.get() {
            return Ok(());
        }
        let offered = self.offered.borrow().join(", ");
        Err(format!("the workload has no variant \"{}\", only: {offered}", self.variant))
    }
}

fn pause(next: &str) {
    eprintln!("  press Enter to {next}");
    io::stdin().read_line(&mut String::new()).expect("standard input is readable");
}
