//! The worker's end of its queue.

use crate::pg::queue::{Detached, QueueHandle, Receiver};
use crate::pg::{memory, process};
use crate::shared::job::{FRAGMENT_BYTES, Message};

/// A buffer that an unusually large message has grown is given back.
const KEPT_BYTES: usize = 1 << 20;

/// The worker exits when the queue is closed: the leader has gone, or has no more use for it.
pub struct Inbox {
    queue: Receiver,
    buffer: Vec<u8>,
    is_complete: bool,
}

impl Inbox {
    pub fn attach(handle: QueueHandle) -> Self {
        let queue = Receiver::attach(handle).unwrap_or_else(|Detached| process::exit());
        Self { queue, buffer: Vec::new(), is_complete: false }
    }

    /// Discards the last message, and says whether the next is there.
    pub fn poll(&mut self) -> bool {
        if std::mem::take(&mut self.is_complete) {
            self.buffer.clear();
            self.buffer.shrink_to(KEPT_BYTES);
        }
        while !self.is_complete {
            let fragment = self.queue.try_receive().unwrap_or_else(|Detached| process::exit());
            let Some(fragment) = fragment else { return false };
            memory::append(&mut self.buffer, fragment);
            self.is_complete = fragment.len() < FRAGMENT_BYTES;
        }
        true
    }

    /// The message that [`poll`](Self::poll) found.
    pub fn message(&self) -> Message<'_> {
        Message::decode(&self.buffer)
    }
}
