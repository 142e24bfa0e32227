//! Which attempts a hand of a deal makes.

use schedule::failure::{ErrorKind, Response};
use schedule::{Command, Event, Job, Mode, Reaction, Turn};

use crate::fixture::{ahead, assert_awaits, commit, finish, in_order, job, order_after, overrun};

fn hand(after: u64, turns: &[u64]) -> Job {
    job(Mode::Dealt { after: Turn(after) }, turns)
}

#[test]
fn a_hand_starts_once_all_before_its_deal_has_finished() {
    let (order, mut hand) = (order_after(0), hand(1, &[3, 5]));
    assert_awaits(&mut hand, &order, 1);
    assert!(!hand.is_in_a_deal());
    finish(&order, 1);
    assert_eq!(hand.next(&order), ahead(0));
    assert!(hand.is_in_a_deal());
}

#[test]
fn a_hand_tries_each_transaction_ahead_once() {
    let (order, mut hand) = (order_after(0), hand(0, &[2, 4]));
    assert_eq!(hand.next(&order), ahead(0));
    assert_eq!(hand.failed(ErrorKind::Other, &order), Response::Redo);
    assert_awaits(&mut hand, &order, 1);
    finish(&order, 1);
    assert_eq!(hand.next(&order), in_order(0));
    commit(&mut hand, &order);
    assert_eq!((hand.next(&order), hand.turn()), (ahead(1), Some(Turn(4))));
}

#[test]
fn a_hand_that_overruns_has_the_others_give_back_what_follows() {
    let order = order_after(0);
    let (mut slow, mut other) = (hand(0, &[1, 3]), hand(0, &[2, 4]));
    slow.next(&order);
    overrun(&mut slow);
    commit(&mut slow, &order);
    assert_eq!(slow.next(&order), Command::GiveBack);

    assert_eq!(other.next(&order), in_order(0));
    commit(&mut other, &order);
    assert_eq!(other.next(&order), ahead(1));
    assert_eq!(other.meet(Event::End, &order), Reaction::StartOver);
    assert_eq!(other.failed(ErrorKind::Other, &order), Response::Discard);
    assert_eq!((other.next(&order), other.last_finished()), (Command::Done, Some(Turn(2))));
}
