//! Tests of the SQL surface that need no publisher. Each runs in a transaction that is rolled back.

use pgrx::prelude::*;

// pgrx installs the script that it generates, so that has to take in the real one.
extension_sql_file!("../../sql/parallel_apply--0.1.0.sql", name = "install", bootstrap);

/// Makes a subscription `sub` that belongs to a role `keeper`, and a role `watcher` in `pg_monitor`.
fn set_up() {
    run("CREATE ROLE keeper SUPERUSER;
         CREATE ROLE watcher IN ROLE pg_monitor;
         CREATE SUBSCRIPTION sub CONNECTION '' PUBLICATION p WITH (connect = false, slot_name = NONE);
         ALTER SUBSCRIPTION sub OWNER TO keeper;
         ALTER ROLE keeper NOSUPERUSER;
         CREATE FUNCTION pg_temp.outcome(statement text) RETURNS text LANGUAGE plpgsql AS $$
         BEGIN
             EXECUTE statement;
             RETURN 'ok';
         EXCEPTION WHEN OTHERS THEN
             RETURN SQLSTATE;
         END $$");
}

fn run(sql: &str) {
    Spi::run(sql).unwrap();
}

/// The one value that `sql` selects, with NULL as nothing.
fn value(sql: &str) -> String {
    Spi::get_one(&format!("SELECT ({sql})::text")).unwrap().unwrap_or_default()
}

fn label() -> String {
    value("SELECT label FROM pg_shseclabel WHERE provider = 'parallel_apply'")
}

/// Runs each statement, which must end in the SQLSTATE beside it, or in `ok`.
fn assert_outcomes(cases: &[(&str, &str)]) {
    for (statement, expected) in cases {
        assert_eq!(value(&format!("pg_temp.outcome($q${statement}$q$)")), *expected, "{statement}");
    }
}

/// As [`assert_outcomes`], for calls of the extension's functions.
fn assert_calls(cases: &[(&str, &str)]) {
    for (call, expected) in cases {
        assert_outcomes(&[(&format!("SELECT parallel_apply.{call}"), expected)]);
    }
}

fn relabel(label: &str) -> String {
    format!("SECURITY LABEL FOR parallel_apply ON SUBSCRIPTION sub IS '{label}'")
}

#[pg_schema]
mod tests {
    use super::*;

    #[pg_test]
    fn options_are_set_shown_and_reset() {
        set_up();
        run("SELECT parallel_apply.set_workers('sub', 2),
                    parallel_apply.set_option('sub', 'Memory_Limit', 2048),
                    parallel_apply.set_option('sub', 'group_transactions', false),
                    parallel_apply.set_option('sub', 'max_conflict_retention_duration', '60 s')");
        run("SELECT parallel_apply.reset_option('sub', 'workers')");
        assert_eq!(
            value(
                "SELECT string_agg(concat_ws(' ', option, value, source), ', ')
                 FROM parallel_apply.options"
            ),
            "workers 0 default, group_transactions off subscription, memory_limit 2MB \
             subscription, retain_dead_tuples off default, max_retention_duration 1min \
             subscription, conflict_resolution stock default, pace_reads on default"
        );

        run("SELECT parallel_apply.reset_option('sub')");
        assert_eq!(label(), "");
    }

    #[pg_test]
    fn bad_arguments_have_fitting_sqlstates() {
        set_up();
        assert_calls(&[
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
        run("SET LOCAL transaction_read_only = on");
        assert_calls(&[("set_workers('sub', 1)", "25006")]);
        assert_eq!(label(), "");
    }

    #[pg_test]
    fn combinations_that_cannot_work_are_refused() {
        set_up();
        assert_calls(&[
            ("set_option('sub', 'retain_dead_tuples', true)", "55000"),
            ("set_workers('sub', 1)", "ok"),
            ("set_option('sub', 'conflict_resolution', 'last_update_wins')", "55000"),
            ("set_option('sub', 'retain_dead_tuples', true)", "ok"),
            ("set_option('sub', 'group_transactions', 'on')", "55000"),
            ("set_workers('sub', 0)", "55000"),
            ("reset_option('sub', 'workers')", "55000"),
            ("set_option('sub', 'conflict_resolution', 'last_update_wins')", "55000"),
        ]);
        run("ALTER SUBSCRIPTION sub SET (origin = none)");
        assert_calls(&[
            ("set_option('sub', 'conflict_resolution', 'last_update_wins')", "ok"),
            ("set_option('sub', 'retain_dead_tuples', false)", "55000"),
            ("reset_option('sub')", "ok"),
        ]);
    }

    #[pg_test]
    fn a_restored_combination_can_be_mended_step_by_step() {
        set_up();
        run(&relabel(r#"{"retain_dead_tuples": true, "group_transactions": "on"}"#));
        let errors = "SELECT count(*) FROM parallel_apply.diagnose() WHERE severity = 'error'";
        assert_eq!(value(errors), "1");
        assert_calls(&[
            ("set_workers('sub', 1)", "ok"),
            ("reset_option('sub', 'group_transactions')", "ok"),
        ]);
        assert_eq!(value(errors), "0");
    }

    #[pg_test]
    fn a_label_is_checked_for_syntax() {
        set_up();
        assert_outcomes(&[
            (&relabel("workers=2"), "22023"),
            (&relabel(r#"{"workers": -1}"#), "22023"),
            (&relabel(&format!("{{}}{}", " ".repeat(1024))), "22023"),
            ("SECURITY LABEL FOR parallel_apply ON ROLE keeper IS '{}'", "42809"),
            (&relabel(r#"{"workers": "3"}"#), "ok"),
        ]);
        assert_eq!(value("SELECT workers_wanted FROM parallel_apply.status"), "3");
    }

    #[pg_test]
    fn what_costs_the_server_takes_a_grant() {
        set_up();
        run("SET ROLE keeper");
        assert_calls(&[
            ("set_workers('sub', 1)", "ok"),
            ("set_option('sub', 'memory_limit', '256MB')", "ok"),
            ("set_option('sub', 'memory_limit', '257MB')", "42501"),
            ("set_option('sub', 'retain_dead_tuples', true)", "42501"),
        ]);
        assert_outcomes(&[
            (&relabel(r#"{"memory_limit": "1GB"}"#), "42501"),
            (&relabel(r#"{"retain_dead_tuples": true}"#), "42501"),
        ]);

        run("RESET ROLE;
             GRANT SET ON PARAMETER parallel_apply.memory_limit, parallel_apply.retain_dead_tuples
                 TO keeper;
             SET ROLE keeper");
        assert_calls(&[
            ("set_option('sub', 'memory_limit', '1GB')", "ok"),
            ("set_option('sub', 'retain_dead_tuples', true)", "ok"),
        ]);
    }

    #[pg_test]
    fn an_owner_keeps_but_cannot_stretch_what_a_superuser_set() {
        set_up();
        run(&relabel(
            r#"{"workers": 1, "memory_limit": "1GB", "retain_dead_tuples": true,
                "max_retention_duration": "1h"}"#,
        ));
        run("SET ROLE keeper");
        assert_calls(&[
            ("set_workers('sub', 2)", "ok"),
            ("set_option('sub', 'memory_limit', '512MB')", "ok"),
            ("set_option('sub', 'memory_limit', '1GB')", "42501"),
            ("set_option('sub', 'max_retention_duration', '1min')", "ok"),
            ("set_option('sub', 'max_retention_duration', '2min')", "42501"),
            ("reset_option('sub', 'max_retention_duration')", "42501"),
            ("reset_option('sub')", "ok"),
        ]);
    }

    #[pg_test]
    fn pg_monitor_reads_and_does_not_write() {
        set_up();
        run("SET ROLE watcher");
        assert_eq!(value("SELECT state FROM parallel_apply.status"), "disabled");
        assert_outcomes(&[
            ("TABLE parallel_apply.workers", "ok"),
            ("TABLE parallel_apply.tables", "ok"),
            ("TABLE parallel_apply.options", "ok"),
            ("TABLE parallel_apply.conflicts", "42501"),
            (&relabel("{}"), "42501"),
        ]);
        assert_calls(&[
            ("diagnose()", "ok"),
            ("_conflicts()", "42501"),
            ("set_workers('sub', 1)", "42501"),
            ("set_option('sub', 'workers', 1)", "42501"),
            ("reset_option('sub')", "42501"),
            ("reset_stats('sub')", "42501"),
            ("reset_stats()", "42501"),
        ]);
    }

    #[pg_test]
    fn other_roles_read_a_view_once_it_is_granted() {
        set_up();
        run("SET ROLE keeper");
        assert_calls(&[("_status()", "42501"), ("diagnose()", "42501")]);
        run("RESET ROLE; GRANT SELECT ON parallel_apply.status TO keeper; SET ROLE keeper");
        assert_eq!(value("SELECT subname FROM parallel_apply.status"), "sub");
    }

    #[pg_test]
    fn a_wait_for_a_position_that_never_comes_times_out() {
        set_up();
        for timeout in ["20ms", "0", "-1 month"] {
            let wait = format!("parallel_apply.wait_for_lsn('sub', '1/0', '{timeout}')");
            assert_eq!(value(&wait), "false");
        }
    }

    #[pg_test]
    fn every_object_has_a_comment_and_none_is_a_table() {
        let members = "FROM pg_depend d, pg_identify_object(classid, objid, 0) o
             WHERE deptype = 'e' AND o.schema = 'parallel_apply' AND o.type <> 'type'
               AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'parallel_apply')";
        let kinds = format!("SELECT string_agg(DISTINCT o.type, ' ') {members}");
        assert_eq!(value(&kinds), "function view");
        let bare = format!(
            "SELECT string_agg(o.identity, ' ') {members} AND NOT EXISTS
               (SELECT FROM pg_description WHERE (classoid, objoid) = (d.classid, d.objid))"
        );
        assert_eq!(value(&bare), "");
    }
}
