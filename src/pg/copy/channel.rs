//! The queue from a copy worker to its sync worker. Rows are trusted to be heap tuples, so nothing
//! but a batch can be sent as rows.

use super::batch::{self, Rows};
use crate::pg::queue::{Detached, QueueHandle, Receiver, Sender};
use crate::pg::wait::{self, WaitEvent};
use std::time::Duration;

const NOTE_TAG: u8 = b'N';
const NAP: Duration = Duration::from_secs(10);

pub enum Delivery<'a> {
    Rows(Rows<'a>),
    Note(&'a [u8]),
}

pub struct Outbox(Sender);

impl Outbox {
    pub fn attach(handle: QueueHandle) -> Result<Self, Detached> {
        Sender::attach(handle).map(Self)
    }

    /// Waits for room.
    pub fn send(&mut self, delivery: Delivery<'_>) -> Result<(), Detached> {
        let bytes = match delivery {
            Delivery::Rows(rows) => rows.0,
            Delivery::Note(note) => &[&[NOTE_TAG], note].concat(),
        };
        while !self.0.try_send(bytes, true)? {
            wait::wait(WaitEvent::CopyQueue, NAP);
        }
        Ok(())
    }
}

pub struct Inbox(Receiver);

impl Inbox {
    pub fn create(size: usize) -> Self {
        Self(Receiver::create(size))
    }

    pub fn handle(&self) -> QueueHandle {
        self.0.handle()
    }

    /// As [`Receiver::try_receive`].
    pub fn try_receive(&mut self) -> Result<Option<Delivery<'_>>, Detached> {
        Ok(self.0.try_receive()?.map(|message| match message {
            [batch::TAG, ..] => Delivery::Rows(Rows(message)),
            _ => Delivery::Note(&message[1..]),
        }))
    }
}
