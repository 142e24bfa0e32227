//! Refuses local writes to a table of a pair until its copy has caught up.
//!
//! Stock's sync worker catches up without regard to commit times, and a table that is being copied again
//! is empty. A write in that time could end differently on the two nodes. It cannot wait instead: it has
//! its lock by now, and the copy waits for whoever has that.

use std::cell::RefCell;

use crate::pg::error::Report;
use crate::pg::invalidation::{self, Source, Topic, Validity};
use crate::pg::subscription::{self, Readiness, Subscription};
use crate::pg::text::text;
use crate::pg::{Oid, catalog, context};
use crate::settings::Settings;

/// This database's subscriptions that could be half of a pair, and have a table to copy.
struct Syncing {
    validity: Validity,
    subscriptions: Vec<Subscription>,
}

thread_local! {
    static SYNCING: RefCell<Option<Syncing>> = const { RefCell::new(None) };
}

impl Syncing {
    fn read() -> Self {
        invalidation::listen();
        let mut validity = Validity::begin();
        validity.depend_on([Topic::Subscription, Topic::TableStates].map(Source::Topic));
        let subscriptions = context::with_scratch_memory(|| {
            let all = subscription::list_syncing().into_iter().filter_map(Subscription::read);
            all.filter(|each| Settings::load(each.oid).can_pair(each)).collect()
        });
        Self { validity, subscriptions }
    }
}

pub fn check(written: Oid) {
    SYNCING.with_borrow_mut(|known| {
        known.take_if(|known| !known.validity.is_current());
        for subscription in &known.get_or_insert_with(Syncing::read).subscriptions {
            context::with_scratch_memory(|| {
                let mut family = catalog::family(written).into_iter();
                if let Some(table) = family.find(|table| is_closed(subscription, *table)) {
                    refusal(subscription, written, table).raise();
                }
            });
        }
    });
}

/// A sync worker may outlast the disabling of its subscription, so only one that has not begun is sure
/// to wait for a write.
fn is_closed(subscription: &Subscription, table: Oid) -> bool {
    Readiness::of(subscription.oid, table) == Readiness::Syncing
        && (subscription.enabled || subscription.has_begun_copy(table))
        && catalog::is_published(table)
}

fn refusal(subscription: &Subscription, written: Oid, table: Oid) -> Report {
    Report::unfit(text!["cannot write to table ", catalog::spelled(written), " during its copy"])
        .detail(text![
            "Subscription \"",
            subscription.name,
            "\" has yet to finish copying ",
            catalog::spelled(table),
            ", and a write before then could make the two nodes differ."
        ])
        .hint(
            "Try again when the table is ready, or write on the other node. If the copy keeps \
             failing, see parallel_apply.diagnose().",
        )
}
