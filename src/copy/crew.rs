//! A sync worker's copy workers: starting them, giving them parts, and seeing them out.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use schedule::failure::ErrorKind;

use super::message::{Note, Setup};
use super::worker;
use crate::pg::copy::Rows;
use crate::pg::copy::channel::{Delivery, Inbox};
use crate::pg::error::Report;
use crate::pg::locks;
use crate::pg::process::{self, Child, ChildState, ExitStage, Launch};
use crate::pg::queue::{Detached, Sender};
use crate::pg::text::Text;
use crate::pg::wait::{self, WaitEvent};

/// Enough for the statement of any ordinary part. A longer one is sent in pieces.
const ORDER_QUEUE_BYTES: usize = 16 << 10;

/// Workers that have not left by themselves after this are terminated, which each of them logs.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connecting,
    Reading,
    Gone,
}

struct Member {
    state: State,
    child: Rc<Child>,
    orders: Sender,
    /// What is yet to be sent, or to be sent to its end.
    order: Option<Vec<u8>>,
    inbox: Inbox,
}

pub enum Event<'a> {
    Rows(Rows<'a>),
    /// A worker has left before it had a part, so the others can do without it.
    Dropout(Option<Box<Report>>),
    /// A worker was stopped in the middle of a part.
    Lost,
}

pub struct Crew {
    setup: Setup,
    queue_bytes: usize,
    members: Vec<Member>,
    /// All that were ever started.
    children: Rc<RefCell<Vec<Rc<Child>>>>,
    /// How many have been given a part.
    pub used: usize,
}

impl Crew {
    /// Each worker will have a queue of `queue_bytes` for its rows.
    pub fn new(setup: Setup, queue_bytes: usize) -> Self {
        locks::lead_group();
        let children: Rc<RefCell<Vec<Rc<Child>>>> = Rc::default();
        let at_exit = Rc::clone(&children);
        // A worker that waits for the publisher does not look at its queues.
        process::at_exit(ExitStage::Early, move || {
            at_exit.borrow().iter().for_each(|child| child.terminate())
        });
        Self { setup, queue_bytes, members: Vec::new(), children, used: 0 }
    }

    /// Starts one more worker, unless no process slot is free.
    pub fn grow(&mut self) -> bool {
        let (orders, inbox) = (Sender::create(ORDER_QUEUE_BYTES), Inbox::create(self.queue_bytes));
        let name = format!("{} for table {}", worker::KIND, self.setup.relid.to_u32());
        let argument = worker::argument(orders.handle(), inbox.handle());
        let launch = Launch { kind: worker::KIND, name: &name, symbol: worker::SYMBOL, argument };
        let Some(child) = launch.start().map(Rc::new) else { return false };
        self.children.borrow_mut().push(Rc::clone(&child));
        let order = Some(self.setup.write());
        self.members.push(Member { state: State::Connecting, child, orders, order, inbox });
        true
    }

    pub fn ever_started(&self) -> usize {
        self.children.borrow().len()
    }

    /// How many are connecting, and how many are reading.
    pub fn census(&self) -> (usize, usize) {
        let reading = self.members.iter().filter(|member| member.state == State::Reading).count();
        (self.members.len() - reading, reading)
    }

    /// Takes one message from each worker that has any, and says whether there was one. A worker that
    /// is idle gets the next of the `parts`, or leaves. It raises a worker's error as its own.
    pub fn poll(
        &mut self,
        parts: &mut impl Iterator<Item = Text>,
        mut on_event: impl FnMut(Event<'_>),
    ) -> bool {
        let mut has_news = false;
        for member in &mut self.members {
            // Its last message is in the queue by the time that it has exited.
            let is_connecting = member.state == State::Connecting;
            let has_exited = is_connecting && member.child.state() == ChildState::Exited;
            member.order.take_if(|order| member.orders.try_send(order, true) != Ok(false));
            let failure = match member.inbox.try_receive() {
                Ok(None) if !has_exited => continue,
                Ok(None) | Err(Detached) => None,
                Ok(Some(Delivery::Rows(rows))) => {
                    has_news = true;
                    on_event(Event::Rows(rows));
                    continue;
                }
                Ok(Some(Delivery::Note(note))) => match Note::read(note) {
                    Note::Failed(report) => Some(report),
                    Note::Idle => {
                        has_news = true;
                        member.order = parts.next().map(|part| part.as_bytes().to_vec());
                        member.state =
                            if member.order.is_some() { State::Reading } else { State::Gone };
                        self.used += usize::from(is_connecting && member.order.is_some());
                        continue;
                    }
                },
            };
            (has_news, member.state) = (true, State::Gone);
            match failure {
                failure if is_connecting => on_event(Event::Dropout(failure)),
                Some(report) if report.kind() != ErrorKind::Interrupt => report.raise(),
                _ => on_event(Event::Lost),
            }
        }
        self.members.retain(|member| member.state != State::Gone);
        has_news
    }

    /// Returns once all have exited, so that the index builds can have their process slots.
    pub fn dismiss(self) {
        drop(self.members);
        let (began, children) = (Instant::now(), self.children.borrow().clone());
        while children.iter().any(|child| child.state() != ChildState::Exited) {
            if began.elapsed() >= GRACE {
                children.iter().for_each(|child| child.terminate());
            }
            wait::wait(WaitEvent::CopyRows, GRACE);
        }
    }
}
