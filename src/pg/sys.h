/* The headers that pgrx leaves out. build.rs lists what is taken from them. */
#include "postgres.h"

#if PG_MAJORVERSION_NUM != FEATURE_MAJOR_VERSION
#error "these headers are not of the PostgreSQL version that the Cargo feature names"
#endif

#include "access/heaptoast.h"
#include "access/hio.h"
#include "access/nbtree.h"
#include "access/toast_internals.h"
#include "access/twophase.h"
#include "catalog/partition.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_shseclabel.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "commands/copyfrom_internal.h"
#include "commands/sequence.h"
#include "executor/execPartition.h"
#include "executor/nodeModifyTable.h"
#include "postmaster/walwriter.h"
#include "replication/logicallauncher.h"
#include "replication/logicalrelation.h"
#include "replication/worker_internal.h"
#include "storage/predicate.h"
#include "utils/datum.h"
#include "utils/partcache.h"
#include "utils/pgstat_internal.h"
#include "utils/relfilenumbermap.h"
#include "utils/timeout.h"
#include "utils/usercontext.h"

/*
 * Port's fields for encryption would make the build need those libraries' headers. Only the socket
 * is wanted, which comes before them.
 */
#undef ENABLE_GSS
#undef USE_OPENSSL
#include "libpq/auth.h"
#include "libpq/libpq.h"

static const size_t PortSocketOffset = offsetof(Port, sock);

/* pgrx has these two as opaque types. */
static const size_t BulkExtensionOffset = offsetof(BulkInsertStateData, already_extended_by);
static const size_t CopyDefaultCountOffset = offsetof(CopyFromStateData, num_defaults);

static const size_t HeapTupleHeaderOffset = HEAPTUPLESIZE;
static const size_t ToastTupleThreshold = TOAST_TUPLE_THRESHOLD;

/* A named lock is a macro for an address in MainLWLockArray, which bindgen cannot follow. */
#define MainLWLockArray ((LWLockPadded *) 0)
static const size_t SLOT_CONTROL_LOCK_INDEX =
	(size_t) ReplicationSlotControlLock / sizeof(LWLockPadded);
static const size_t WORKER_LOCK_INDEX =
	(size_t) LogicalRepWorkerLock / sizeof(LWLockPadded);
#undef MainLWLockArray
