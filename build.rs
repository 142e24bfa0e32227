//! Generates bindings for the parts of PostgreSQL that pgrx leaves out.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const HEADER: &str = "src/pg/sys.h";

/// Names that a version lacks are passed over. Types that pgrx has are shared with it.
const ITEMS: &[&str] = &[
    "Anum_pg_attrdef_.*",
    "Anum_pg_constraint_.*",
    "Anum_pg_partitioned_table_partattrs",
    "Anum_pg_shseclabel_.*",
    "Anum_pg_subscription_.*",
    "ApplyLauncherForgetWorkerStartTime",
    "ApplyLauncherWakeupAtCommit",
    "AttrDefaultIndexId",
    "AttrDefaultRelationId",
    "BulkExtensionOffset",
    "CheckTableForSerializableConflictIn",
    "ClientAuthentication_hook.*",
    "ConstraintRelationId",
    "ConstraintRelidTypidNameIndexId",
    "ConstraintTypidIndexId",
    "CopyDefaultCountOffset",
    "ExecCleanupTupleRouting",
    "ExecComputeStoredGenerated",
    "ExecFindPartition",
    "ExecSetupPartitionTupleRouting",
    "FinishPreparedTransaction",
    "FormData_pg_subscription_rel",
    "GetRelationIdentityOrPK",
    "GetSubscription",
    "GetSubscriptionRelState",
    "GetSubscriptionRelations",
    "HeapTupleHeaderOffset",
    "IsIndexUsableForReplicaIdentityFull",
    "LOGICALREP_STREAM_.*",
    "LOGICALREP_TWOPHASE_STATE_.*",
    "LogRepWorkerWalRcvConn",
    "LogicalRepRelMapEntry",
    "LogicalRepWorker",
    "LogicalRepWorkerType",
    "LookupGXact",
    "MyLogicalRepWorker",
    "MySubscription",
    "PQcommMethods",
    "PartitionKeyData",
    "PgStat_SubXactStatus",
    "PortSocketOffset",
    "PqCommMethods",
    "RegisterTimeout",
    "RelationGetPartitionKey",
    "RelidByRelfilenumber",
    "ReplicationOriginNameForLogicalRep",
    "ResetSequenceCaches",
    "RestoreUserContext",
    "SLOT_CONTROL_LOCK_INDEX",
    "SUBREL_STATE_.*",
    "SEQ_COL_.*",
    "SharedSecLabelObjectIndexId",
    "SharedSecLabelRelationId",
    "Subscription",
    "SubscriptionRelRelationId",
    "SubscriptionRelState",
    "SubscriptionRelationId",
    "SwitchToUntrustedUser",
    "TimeoutId",
    "ToastTupleThreshold",
    "UpdateSubscriptionRelState",
    "UserContext",
    "WORKER_LOCK_INDEX",
    "WalWriterDelay",
    "_bt_doinsert",
    "datum_image_eq",
    "datum_image_hash",
    "disable_timeout",
    "enable_timeout_after",
    "find_all_inheritors",
    "find_inheritance_children_extended",
    "get_partition_ancestors",
    "in_remote_transaction",
    "logicalrep_partition_open",
    "logicalrep_partmap_reset_relmap",
    "logicalrep_rel_close",
    "logicalrep_rel_open",
    "logicalrep_relmap_update",
    "logicalrep_sync_worker_count",
    "logicalrep_worker_find",
    "logicalrep_worker_stop",
    "max_logical_replication_workers",
    "max_sync_workers_per_subscription",
    "maybe_reread_subscription",
    "pgstat_get_xact_stack_level",
    "process_syncing_tables",
    "timeout_handler_proc",
    "toast_compress_datum",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HEADER}");
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    let (_, pg_config) = pgrx_bindgen::detect_pg_config()?.pop().ok_or("no PostgreSQL found")?;
    let major = env::vars()
        .find_map(|(name, _)| name.strip_prefix("CARGO_FEATURE_PG")?.parse::<u16>().ok())
        .ok_or("no feature names a PostgreSQL version")?;
    let cppflags = pg_config.cppflags()?;

    let bindings = bindgen::Builder::default()
        .header(HEADER)
        .clang_args(cppflags.to_string_lossy().split_whitespace())
        .clang_arg(format!("-I{}", pg_config.includedir_server()?.display()))
        .clang_arg(format!("-DFEATURE_MAJOR_VERSION={major}"))
        .allowlist_item(ITEMS.join("|"))
        .allowlist_recursively(false)
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .generate()?
        .to_string();

    // The guard turns an ERROR into a panic, as it does for pgrx's own bindings.
    let block = "unsafe extern \"C-unwind\" {";
    let guarded = bindings.replace(block, &format!("#[pgrx::pg_guard] {block}"));
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("sys.rs"), guarded)?;
    Ok(())
}
