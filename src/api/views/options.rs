//! The `options` view.

use options::Name;

use crate::api::subscriptions;
use crate::pg::function::{Call, sql_function};
use crate::pg::{encoding, guc};
use crate::settings::{self, gucs};

sql_function!(parallel_apply_options, options);

fn options(call: &mut Call) {
    let mut rows = call.rows();
    for subscription in subscriptions::shown_in(c"options") {
        let own = settings::stored(subscription.oid);
        let in_force = gucs::fill(&own);
        for name in Name::ALL {
            let source = match (own.show(name), name.guc()) {
                (Some(_), _) => "subscription",
                (None, Some(guc)) if !guc::is_unset(&guc) => "configuration",
                (None, _) => "default",
            };
            rows.push(&[
                ("subname", &subscription.name),
                ("option", &name.as_str()),
                ("value", &in_force.show(name).as_deref().map(encoding::shown)),
                ("source", &source),
            ]);
        }
    }
}
