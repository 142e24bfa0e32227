//! What the functions and views accept, and from whom. None of it needs a publisher.

use pg_test::{Node, Session};

use super::node_with_subscription;
use crate::retention::tracking;

/// An open transaction on a server with a subscription `sub` that belongs to a role `keeper`, and a
/// role `watcher` in `pg_monitor`. It never commits, so no other process acts on what it sets.
struct Console {
    session: Session,
    _node: Node,
}

impl Console {
    fn open() -> Self {
        let node = node_with_subscription(tracking());
        let session = node.begin(
            "CREATE ROLE keeper SUPERUSER;
             CREATE ROLE watcher IN ROLE pg_monitor;
             ALTER SUBSCRIPTION sub OWNER TO keeper;
             ALTER ROLE keeper NOSUPERUSER;
             CREATE FUNCTION pg_temp.outcome(statement text) RETURNS text LANGUAGE plpgsql AS $$
             BEGIN
                 EXECUTE statement;
                 RETURN 'ok';
             EXCEPTION WHEN OTHERS THEN
                 RETURN SQLSTATE;
             END $$",
        );
        Self { session, _node: node }
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.session.execute(sql);
    }

    /// The one value that `sql` selects, with NULL as nothing.
    #[track_caller]
    fn value(&mut self, sql: &str) -> String {
        self.session.query(&format!("SELECT ({sql})::text"))
    }

    fn label(&mut self) -> String {
        self.value("SELECT label FROM pg_shseclabel WHERE provider = 'parallel_apply'")
    }

    /// Runs each statement, which must end in the SQLSTATE beside it, or in `ok`.
    #[track_caller]
    fn assert_outcomes(&mut self, cases: &[(&str, &str)]) {
        for (statement, expected) in cases {
            let outcome = self.value(&format!("pg_temp.outcome($q${statement}$q$)"));
            assert_eq!(outcome, *expected, "{statement}");
        }
    }

    /// As [`Console::assert_outcomes`], for calls of the extension's functions.
    #[track_caller]
    fn assert_calls(&mut self, cases: &[(&str, &str)]) {
        for (call, expected) in cases {
            self.assert_outcomes(&[(&format!("SELECT parallel_apply.{call}"), expected)]);
        }
    }
}

fn relabel(label: &str) -> String {
    format!("SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION sub IS '{label}'")
}

#[test]
fn options_are_set_shown_and_reset() {
    let mut console = Console::open();
    console.run(
        "SELECT parallel_apply.set_workers('sub', 2),
                parallel_apply.set_option('sub', 'Memory_Limit', 2048),
                parallel_apply.set_option('sub', 'group_transactions', false),
                parallel_apply.set_option('sub', 'max_conflict_retention_duration', '60 s')",
    );
    console.run("SELECT parallel_apply.reset_option('sub', 'workers')");
    assert_eq!(
        console.value(
            "SELECT string_agg(concat_ws(' ', option, value, source), ', ')
             FROM parallel_apply.options"
        ),
        "workers 0 default, group_transactions off subscription, memory_limit 2MB \
         subscription, retain_dead_tuples off default, max_retention_duration 1min \
         subscription, conflict_resolution stock default, pace_reads on default, \
         parallel_copy on default, read_ahead on default, log_table default, on_error stop \
         default, max_set_aside 1000 default"
    );

    console.run("SELECT parallel_apply.reset_option('sub')");
    assert_eq!(console.label(), "");
}

#[test]
fn bad_arguments_have_fitting_sqlstates() {
    let mut console = Console::open();
    console.assert_calls(&[
        ("set_workers('absent', 1)", "42704"),
        ("set_workers('sub', 129)", "22023"),
        ("set_workers('sub', NULL)", "22004"),
        ("set_workers(NULL, 1)", "22004"),
        ("set_option('sub', 'enabled', 'on')", "22023"),
        ("set_option('sub', 'workers', true)", "22023"),
        ("reset_option('sub', 'absent')", "22023"),
        ("reset_stats('absent')", "42704"),
        ("wait_for_lsn('sub', NULL, '1s')", "22004"),
    ]);
    console.run("SET LOCAL transaction_read_only = on");
    console.assert_calls(&[("set_workers('sub', 1)", "25006")]);
    assert_eq!(console.label(), "");
}

#[test]
fn combinations_that_cannot_work_are_refused() {
    let mut console = Console::open();
    console.assert_calls(&[
        ("set_option('sub', 'retain_dead_tuples', true)", "55000"),
        ("set_workers('sub', 1)", "ok"),
        ("set_option('sub', 'conflict_resolution', 'last_update_wins')", "55000"),
        ("set_option('sub', 'retain_dead_tuples', true)", "ok"),
        ("set_option('sub', 'group_transactions', 'on')", "ok"),
        ("set_workers('sub', 0)", "55000"),
        ("reset_option('sub', 'workers')", "55000"),
        ("set_option('sub', 'conflict_resolution', 'last_update_wins')", "55000"),
    ]);
    console.run("ALTER SUBSCRIPTION sub SET (origin = none)");
    console.assert_calls(&[
        ("set_option('sub', 'conflict_resolution', 'last_update_wins')", "ok"),
        ("set_option('sub', 'retain_dead_tuples', false)", "55000"),
        ("reset_option('sub')", "ok"),
    ]);
}

#[test]
fn a_restored_combination_can_be_mended_step_by_step() {
    let mut console = Console::open();
    console.run(&relabel(
        r#"{"retain_dead_tuples": true, "conflict_resolution": "last_update_wins"}"#,
    ));
    let errors = "SELECT count(*) FROM parallel_apply.diagnose() WHERE severity = 'error'";
    assert_eq!(console.value(errors), "1");
    console.assert_calls(&[
        ("set_workers('sub', 1)", "ok"),
        ("reset_option('sub', 'conflict_resolution')", "ok"),
    ]);
    assert_eq!(console.value(errors), "0");
}

#[test]
fn a_label_is_checked_for_syntax() {
    let mut console = Console::open();
    console.assert_outcomes(&[
        (&relabel("workers=2"), "22023"),
        (&relabel(r#"{"workers": -1}"#), "22023"),
        (&relabel(&format!("{{}}{}", " ".repeat(1024))), "22023"),
        ("SECURITY LABEL FOR parallel_apply ON ROLE keeper IS '{}'", "42809"),
        (&relabel(r#"{"workers": "3"}"#), "ok"),
    ]);
    assert_eq!(console.value("SELECT workers_wanted FROM parallel_apply.status"), "3");
}

#[test]
fn what_costs_the_server_takes_a_grant() {
    let mut console = Console::open();
    console.run("SET ROLE keeper");
    console.assert_calls(&[
        ("set_workers('sub', 1)", "ok"),
        ("set_option('sub', 'memory_limit', '256MB')", "ok"),
        ("set_option('sub', 'memory_limit', '257MB')", "42501"),
        ("set_option('sub', 'retain_dead_tuples', true)", "42501"),
    ]);
    console.assert_outcomes(&[
        (&relabel(r#"{"memory_limit": "1GB"}"#), "42501"),
        (&relabel(r#"{"retain_dead_tuples": true}"#), "42501"),
    ]);

    console.run(
        "RESET ROLE;
         GRANT SET ON PARAMETER parallel_apply.memory_limit, parallel_apply.retain_dead_tuples
             TO keeper;
         SET ROLE keeper",
    );
    console.assert_calls(&[
        ("set_option('sub', 'memory_limit', '1GB')", "ok"),
        ("set_option('sub', 'retain_dead_tuples', true)", "ok"),
    ]);
}

#[test]
fn an_owner_keeps_but_cannot_stretch_what_a_superuser_set() {
    let mut console = Console::open();
    console.run(&relabel(
        r#"{"workers": 1, "memory_limit": "1GB", "retain_dead_tuples": true,
            "max_retention_duration": "1h"}"#,
    ));
    console.run("SET ROLE keeper");
    console.assert_calls(&[
        ("set_workers('sub', 2)", "ok"),
        ("set_option('sub', 'memory_limit', '512MB')", "ok"),
        ("set_option('sub', 'memory_limit', '1GB')", "42501"),
        ("set_option('sub', 'max_retention_duration', '1min')", "ok"),
        ("set_option('sub', 'max_retention_duration', '2min')", "42501"),
        ("reset_option('sub', 'max_retention_duration')", "42501"),
        ("reset_option('sub')", "ok"),
    ]);
}

#[test]
fn pg_monitor_reads_and_does_not_write() {
    let mut console = Console::open();
    console.run("SET ROLE watcher");
    assert_eq!(console.value("SELECT state FROM parallel_apply.status"), "disabled");
    console.assert_outcomes(&[
        ("TABLE parallel_apply.workers", "ok"),
        ("TABLE parallel_apply.tables", "ok"),
        ("TABLE parallel_apply.options", "ok"),
        ("TABLE parallel_apply.conflicts", "42501"),
        (&relabel("{}"), "42501"),
    ]);
    console.assert_calls(&[
        ("diagnose()", "ok"),
        ("_conflicts()", "42501"),
        ("set_workers('sub', 1)", "42501"),
        ("set_option('sub', 'workers', 1)", "42501"),
        ("reset_option('sub')", "42501"),
        ("reset_stats('sub')", "42501"),
        ("reset_stats()", "42501"),
    ]);
}

#[test]
fn other_roles_read_a_view_once_it_is_granted() {
    let mut console = Console::open();
    console.run("SET ROLE keeper");
    console.assert_calls(&[("_status()", "42501"), ("diagnose()", "42501")]);
    console.run("RESET ROLE; GRANT SELECT ON parallel_apply.status TO keeper; SET ROLE keeper");
    assert_eq!(console.value("SELECT subname FROM parallel_apply.status"), "sub");
}

#[test]
fn a_wait_for_a_position_that_never_comes_times_out() {
    let mut console = Console::open();
    for timeout in ["20ms", "0", "-1 month"] {
        let wait = format!("parallel_apply.wait_for_lsn('sub', '1/0', '{timeout}')");
        assert_eq!(console.value(&wait), "false");
    }
}

#[test]
fn every_object_has_a_comment_and_none_is_a_table() {
    let mut console = Console::open();
    let members = "FROM pg_depend d, pg_identify_object(classid, objid, 0) o
         WHERE deptype = 'e' AND o.schema = 'parallel_apply' AND o.type <> 'type'
           AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'parallel_apply')";
    let kinds = format!("SELECT string_agg(DISTINCT o.type, ' ') {members}");
    assert_eq!(console.value(&kinds), "function view");
    let bare = format!(
        "SELECT string_agg(o.identity, ' ') {members} AND NOT EXISTS
           (SELECT FROM pg_description WHERE (classoid, objoid) = (d.classid, d.objid))"
    );
    assert_eq!(console.value(&bare), "");
}
