//! How long a group waits for a row.

use schedule::{CommitOrder, Job, Mode, Patience};

use crate::fixture::{finish, job, order_after, overrun};

const MANY: usize = 1_000;

fn started(mut job: Job, order: &CommitOrder) -> Job {
    job.next(order);
    job
}

fn of_group(turns: &[u64], order: &CommitOrder) -> Patience {
    started(job(Mode::Merged, turns), order).patience().expect("the attempt is merged")
}

fn pauses(patience: &mut Patience, order: &CommitOrder) -> usize {
    (0..MANY).take_while(|_| patience.lasts(order)).count()
}

#[test]
fn only_a_merged_attempt_stays_out_of_queues() {
    let order = order_after(1);
    let (separate, merged) = (|turn| job(Mode::Separate, &[turn]), job(Mode::Merged, &[3, 4]));
    let jobs = [separate(2), separate(3), merged, Job::following()];
    assert_eq!(
        jobs.map(|job| started(job, &order).patience().is_some()),
        [false, false, true, false]
    );
}

#[test]
fn the_oldest_group_soon_gives_way_for_good() {
    let order = order_after(1);
    let mut patience = of_group(&[2, 3], &order);
    assert_eq!(pauses(&mut patience, &order), 10);
    assert!((0..MANY).all(|_| !patience.lasts(&order)));
}

#[test]
fn pauses_count_only_once_the_earlier_turns_have_finished() {
    let order = order_after(1);
    let mut patience = of_group(&[3, 4], &order);
    assert_eq!(pauses(&mut patience, &order), MANY);
    finish(&order, 2);
    assert_eq!(pauses(&mut patience, &order), 10);
}

#[test]
fn a_group_gives_way_at_once_if_an_earlier_one_is_recalled() {
    let order = order_after(1);
    let mut patience = of_group(&[4, 5], &order);
    let mut earlier = started(job(Mode::Merged, &[2, 3]), &order);
    overrun(&mut earlier);
    assert!(patience.lasts(&order));
    assert!(earlier.cut_short(&order));
    assert!(!patience.lasts(&order));
}
