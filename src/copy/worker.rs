//! A copy worker reads the parts that its sync worker gives it, and writes nothing.

use std::time::Duration;

use super::message::{Note, Setup};
use super::statement::refusal;
use crate::failpoint;
use crate::pg::copy::channel::{Delivery, Outbox};
use crate::pg::copy::{Batch, Parser, Source, Table};
use crate::pg::error::{self, Report};
use crate::pg::process::{self, Activity, entry_point};
use crate::pg::queue::{Detached, QueueHandle, Receiver};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{SqlState, signals, xact};

pub const SYMBOL: &str = "parallel_apply_copy_main";
pub const KIND: &str = "parallel_apply copy worker";

const NAP: Duration = Duration::from_secs(10);

entry_point!(parallel_apply_copy_main, main);

/// The queue to the worker, and that from it.
pub fn argument(orders: QueueHandle, deliveries: QueueHandle) -> u64 {
    u64::from(orders.0) << 32 | u64::from(deliveries.0)
}

/// It exits as soon as it finds that the sync worker has closed a queue.
fn main(argument: u64) {
    signals::install();
    let Ok(mut orders) = Receiver::attach(QueueHandle((argument >> 32) as u32)) else { return };
    let Ok(mut outbox) = Outbox::attach(QueueHandle(argument as u32)) else { return };
    if let Err(report) = error::catch(|| run(&mut orders, &mut outbox)) {
        xact::abort();
        _ = outbox.send(Delivery::Note(&Note::Failed(report).write()));
    }
}

fn run(orders: &mut Receiver, outbox: &mut Outbox) -> Result<(), Detached> {
    orders.join_lock_group()?;
    let setup = Setup::read(receive(orders)?.as_bytes());
    process::override_setting(c"session_replication_role", c"replica");
    process::connect(Some((setup.database, setup.owner)));
    process::override_setting(c"search_path", c"");
    process::report_activity(
        Activity::Active,
        Some(&text!["copying table ", setup.label].to_c_string()),
    );
    xact::ensure(|| {
        let subscription = Subscription::read(setup.subscription).ok_or(Detached)?;
        process::report_application_name(&subscription.name);
        failpoint::reach("copy_worker_start");
        let source = connect(&subscription, &setup).unwrap_or_else(|reason| {
            Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, reason).raise()
        });
        // Input functions and the checks of domains run as the user that the sync worker is.
        Table::open(setup.relid, !setup.run_as_owner, |table| {
            let mut batch = Batch::default();
            loop {
                outbox.send(Delivery::Note(&Note::Idle.write()))?;
                let mut parser = Parser::start(table, &source, &receive(orders)?, &setup.layout)
                    .unwrap_or_else(|reason| refusal(&setup.label, &reason).raise());
                while let Some(rows) = parser.next(&mut batch) {
                    failpoint::reach("copy_worker_rows");
                    outbox.send(Delivery::Rows(rows))?;
                }
            }
        })
    })
}

fn connect(subscription: &Subscription, setup: &Setup) -> Result<Source, Text> {
    let source = Source::connect(subscription, &text![KIND].to_c_string())?;
    setup.preamble.iter().try_for_each(|statement| source.run(statement))?;
    Ok(source)
}

fn receive(orders: &mut Receiver) -> Result<Text, Detached> {
    loop {
        if let Some(message) = orders.try_receive()? {
            return Ok(text![message]);
        }
        wait::wait(WaitEvent::CopyQueue, NAP);
    }
}
