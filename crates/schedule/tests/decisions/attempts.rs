//! What an attempt does about each thing that it meets.

use schedule::{CommitOrder, Event, Job, Mode, Reaction, Turn};

use crate::fixture::{finish, job, order_after, overrun};

const CONFLICT: Event = Event::Conflict { hides_others: false, bytes: 8 << 10 };

fn started(mut job: Job, order: &CommitOrder) -> Job {
    job.next(order);
    job
}

/// Attempts in order, ahead, merged and following, while only turn 1 has finished.
fn manners(order: &CommitOrder) -> [Job; 4] {
    let (separate, merged) = (|turn| job(Mode::Separate, &[turn]), job(Mode::Merged, &[3, 4]));
    [separate(2), separate(3), merged, Job::following()].map(|job| started(job, order))
}

fn outcome(reaction: Reaction) -> &'static str {
    match reaction {
        Reaction::Proceed => "go",
        Reaction::Await(wait) if wait.turn == Turn(2) => "wait",
        Reaction::Await(_) => "wait for another turn",
        Reaction::LookAgain => "look",
        Reaction::StartOver => "redo",
    }
}

#[test]
fn each_manner_has_its_reaction_to_each_event() {
    let table = [
        (Event::Dependency(Turn(1)), ["go", "go", "go", "go"]),
        (Event::Surprise, ["go", "wait", "wait", "redo"]),
        (CONFLICT, ["go", "go", "go", "redo"]),
        (Event::StalePlan, ["go", "wait", "redo", "go"]),
        (Event::NeedsOrder, ["go", "wait", "redo", "redo"]),
        (Event::NeedsToBeOldest, ["go", "wait", "wait", "redo"]),
        (Event::NeedsOwnCommit, ["go", "go", "redo", "go"]),
        (Event::NeedsTurn, ["go", "go", "go", "redo"]),
    ];
    let order = order_after(1);
    for (event, expected) in table {
        let outcomes = manners(&order).map(|mut job| outcome(job.meet(event, &order)));
        assert_eq!(outcomes, expected, "{event:?}");
    }
}

#[test]
fn each_manner_says_what_it_is() {
    let facts = manners(&order_after(1))
        .map(|job| [job.is_tentative(), job.is_in_order(), job.is_merged(), job.is_following()]);
    assert_eq!(
        facts.map(|facts| facts.map(u8::from)),
        [[0, 1, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]
    );
}

#[test]
fn a_surprise_is_believed_once_it_is_seen_as_the_oldest() {
    let order = order_after(1);
    let [_, ahead, merged, _] = manners(&order);
    finish(&order, 2);
    for (mut job, is_tentative) in [(ahead, false), (merged, true)] {
        assert_eq!(job.meet(Event::Surprise, &order), Reaction::LookAgain);
        assert_eq!(job.meet(Event::Surprise, &order), Reaction::Proceed);
        assert_eq!(job.is_tentative(), is_tentative);
    }
}

#[test]
fn an_ordered_trigger_fires_in_the_attempt_that_has_waited_for_it() {
    let order = order_after(1);
    let [_, ahead, merged, _] = manners(&order);
    finish(&order, 2);
    for (mut job, is_in_order) in [(ahead, true), (merged, false)] {
        assert_eq!(job.meet(Event::NeedsToBeOldest, &order), Reaction::Proceed);
        assert_eq!(job.is_in_order(), is_in_order);
    }
}

#[test]
fn only_so_many_conflicts_are_held_back() {
    let order = order_after(1);
    let [_, ahead, merged, _] = manners(&order);
    for (mut job, expected) in [(ahead, "wait"), (merged, "redo")] {
        (0..256).for_each(|_| assert_eq!(job.meet(CONFLICT, &order), Reaction::Proceed));
        assert_eq!(outcome(job.meet(CONFLICT, &order)), expected);
    }
}

#[test]
fn the_conflict_of_a_folded_change_is_met_again_unfolded() {
    let order = order_after(1);
    let [_, _, mut merged, _] = manners(&order);
    let conflict = Event::Conflict { hides_others: true, bytes: 1 };
    assert_eq!(merged.meet(conflict, &order), Reaction::StartOver);
}

#[test]
fn an_attempt_can_yield_until_its_turn_has_come() {
    let order = order_after(1);
    let [_, _, mut merged, _] = manners(&order);
    let Reaction::Await(wait) = merged.meet(Event::End, &order) else { panic!("it is ahead") };
    assert!(merged.is_tentative() && !wait.is_over(&order));
    finish(&order, 2);
    assert!(wait.is_over(&order));
    assert_eq!(merged.meet(Event::End, &order), Reaction::Proceed);
    assert!(!merged.is_tentative() && !merged.is_timed());
}

#[test]
fn a_recall_ends_the_waits_of_all_but_a_follower() {
    let order = order_after(0);
    let [_, ahead, merged, following] = manners(&order);
    let mut oldest = started(job(Mode::Merged, &[1, 2]), &order);
    overrun(&mut oldest);
    assert!(oldest.cut_short(&order));
    let outcomes = [ahead, merged, following]
        .map(|mut job| outcome(job.meet(Event::Dependency(Turn(2)), &order)));
    assert_eq!(outcomes, ["redo", "redo", "wait"]);
}
