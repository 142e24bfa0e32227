//! A one-way message queue between two processes: a shm_mq in a segment of its own.

use super::sys;

/// What another process needs to attach as the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueHandle(pub u32);

/// The other side has exited or closed the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detached;

struct End {
    segment: *mut sys::dsm_segment,
    queue: *mut sys::shm_mq_handle,
}

impl End {
    /// # Safety
    /// `segment` is attached and starts with a queue of which this process is one side.
    unsafe fn new(segment: *mut sys::dsm_segment) -> Self {
        // SAFETY: the mapping and the handle are both made to outlast transactions.
        unsafe {
            sys::dsm_pin_mapping(segment);
            let previous = sys::MemoryContextSwitchTo(sys::TopMemoryContext);
            let address = sys::dsm_segment_address(segment);
            let queue = sys::shm_mq_attach(address.cast(), segment, std::ptr::null_mut());
            sys::MemoryContextSwitchTo(previous);
            Self { segment, queue }
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `self` owns both.
            unsafe {
                sys::shm_mq_detach(self.queue);
                sys::dsm_detach(self.segment);
            }
        }
    }
}

pub struct Sender(End);

impl Sender {
    pub fn create(size: usize) -> Self {
        // SAFETY: the queue fills a new segment.
        unsafe {
            let segment = sys::dsm_create(size, 0);
            let queue = sys::shm_mq_create(sys::dsm_segment_address(segment), size);
            sys::shm_mq_set_sender(queue, sys::MyProc);
            Self(End::new(segment))
        }
    }

    pub fn handle(&self) -> QueueHandle {
        // SAFETY: the segment is attached.
        QueueHandle(unsafe { sys::dsm_segment_handle(self.0.segment) })
    }

    /// Sends without waiting, and says whether all was sent. If not, the latch is set when there
    /// is room, and the next call must pass the same bytes. The receiver is woken if `wake` is set,
    /// and as the queue fills.
    pub fn try_send(&mut self, message: &[u8], wake: bool) -> Result<bool, Detached> {
        let (len, data) = (message.len(), message.as_ptr().cast());
        // SAFETY: the function reads `len` bytes.
        match unsafe { sys::shm_mq_send(self.0.queue, len, data, true, wake) } {
            sys::shm_mq_result::SHM_MQ_DETACHED => Err(Detached),
            result => Ok(result == sys::shm_mq_result::SHM_MQ_SUCCESS),
        }
    }
}

pub struct Receiver(End);

impl Receiver {
    pub fn attach(handle: QueueHandle) -> Result<Self, Detached> {
        // SAFETY: the handle names a segment that a `Sender` made, unless that is gone.
        unsafe {
            let segment = sys::dsm_attach(handle.0);
            if segment.is_null() {
                return Err(Detached);
            }
            sys::shm_mq_set_receiver(sys::dsm_segment_address(segment).cast(), sys::MyProc);
            Ok(Self(End::new(segment)))
        }
    }

    /// The next message, if all of it is there. If not, the latch is set when more arrives.
    pub fn try_receive(&mut self) -> Result<Option<&[u8]>, Detached> {
        let (mut len, mut data) = (0, std::ptr::null_mut());
        // SAFETY: a message stays in place until the next call, which the borrow rules out.
        unsafe {
            match sys::shm_mq_receive(self.0.queue, &mut len, &mut data, true) {
                sys::shm_mq_result::SHM_MQ_SUCCESS => {
                    Ok(Some(std::slice::from_raw_parts(data.cast(), len)))
                }
                sys::shm_mq_result::SHM_MQ_WOULD_BLOCK => Ok(None),
                _ => Err(Detached),
            }
        }
    }
}
