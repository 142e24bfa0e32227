//! A one-way message queue between two processes: a shm_mq in a segment of its own.

use super::sys;

/// What a segment starts with, to tell it from those that the server has made for other uses.
const MAGIC: u64 = u64::from_be_bytes(*b"pa_queue");

/// What another process needs to attach to the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueHandle(pub u32);

/// The other side has exited or closed the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detached;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Sender,
    Receiver,
}

struct End {
    segment: *mut sys::dsm_segment,
    queue: *mut sys::shm_mq_handle,
}

impl End {
    fn create(size: usize, side: Side) -> Self {
        // SAFETY: the mark and the queue fill a new segment.
        unsafe {
            assert!(size >= size_of_val(&MAGIC) + sys::shm_mq_minimum_size);
            let segment = sys::dsm_create(size, 0);
            sys::dsm_segment_address(segment).cast::<u64>().write(MAGIC);
            sys::shm_mq_create(queue_in(segment).cast(), size - size_of_val(&MAGIC));
            Self::new(segment, side)
        }
    }

    fn attach(handle: QueueHandle, side: Side) -> Result<Self, Detached> {
        // SAFETY: a segment that has the mark was made by `create`.
        unsafe {
            let segment = sys::dsm_attach(handle.0);
            if segment.is_null() {
                return Err(Detached);
            }
            let is_queue = sys::dsm_segment_map_length(segment) > size_of_val(&MAGIC)
                && sys::dsm_segment_address(segment).cast::<u64>().read() == MAGIC;
            assert!(is_queue);
            Ok(Self::new(segment, side))
        }
    }

    fn handle(&self) -> QueueHandle {
        // SAFETY: the segment is attached.
        QueueHandle(unsafe { sys::dsm_segment_handle(self.segment) })
    }

    /// # Safety
    /// `segment` is attached and holds a queue.
    unsafe fn new(segment: *mut sys::dsm_segment, side: Side) -> Self {
        // SAFETY: the side is free. The mapping and the handle are both made to outlast transactions.
        unsafe {
            let queue = queue_in(segment);
            if side == Side::Sender {
                assert!(sys::shm_mq_get_sender(queue).is_null());
                sys::shm_mq_set_sender(queue, sys::MyProc);
            } else {
                assert!(sys::shm_mq_get_receiver(queue).is_null());
                sys::shm_mq_set_receiver(queue, sys::MyProc);
            }
            sys::dsm_pin_mapping(segment);
            let previous = sys::MemoryContextSwitchTo(sys::TopMemoryContext);
            let queue = sys::shm_mq_attach(queue, segment, std::ptr::null_mut());
            sys::MemoryContextSwitchTo(previous);
            Self { segment, queue }
        }
    }
}

/// # Safety
/// `segment` is attached, and longer than [`MAGIC`].
unsafe fn queue_in(segment: *mut sys::dsm_segment) -> *mut sys::shm_mq {
    // SAFETY: by the caller's promise.
    unsafe { sys::dsm_segment_address(segment).cast::<u64>().add(1).cast() }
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

pub struct Sender {
    end: End,
    /// The length of a message that has been sent in part.
    unfinished: Option<usize>,
}

impl Sender {
    pub fn create(size: usize) -> Self {
        Self { end: End::create(size, Side::Sender), unfinished: None }
    }

    pub fn attach(handle: QueueHandle) -> Result<Self, Detached> {
        Ok(Self { end: End::attach(handle, Side::Sender)?, unfinished: None })
    }

    pub fn handle(&self) -> QueueHandle {
        self.end.handle()
    }

    /// Sends without waiting, and says whether all was sent. If not, the latch is set when there
    /// is room, and the next call must pass the same bytes. The receiver is woken if `wake` is set,
    /// and as the queue fills.
    pub fn try_send(&mut self, message: &[u8], wake: bool) -> Result<bool, Detached> {
        let (len, data) = (message.len(), message.as_ptr().cast());
        assert_eq!(*self.unfinished.get_or_insert(len), len, "a message is sent to its end");
        // SAFETY: the function reads `len` bytes, from where it left off.
        let result = unsafe { sys::shm_mq_send(self.end.queue, len, data, true, wake) };
        self.unfinished = (result == sys::shm_mq_result::SHM_MQ_WOULD_BLOCK).then_some(len);
        match result {
            sys::shm_mq_result::SHM_MQ_DETACHED => Err(Detached),
            _ => Ok(self.unfinished.is_none()),
        }
    }
}

pub struct Receiver(End);

impl Receiver {
    pub fn create(size: usize) -> Self {
        Self(End::create(size, Side::Receiver))
    }

    pub fn attach(handle: QueueHandle) -> Result<Self, Detached> {
        End::attach(handle, Side::Receiver).map(Self)
    }

    pub fn handle(&self) -> QueueHandle {
        self.0.handle()
    }

    /// For a background worker whose parent is the sender, and [leads](super::locks::lead_group) a
    /// lock group: joins that, so as not to queue behind a session that waits for the parent. Call it
    /// before taking any lock.
    pub fn join_lock_group(&self) -> Result<(), Detached> {
        // SAFETY: the function checks that the PGPROC is still that of the process.
        let has_joined = unsafe {
            let sender = sys::shm_mq_get_sender(queue_in(self.0.segment));
            assert!(!sender.is_null() && !sys::MyBgworkerEntry.is_null());
            sys::BecomeLockGroupMember(sender, (*sys::MyBgworkerEntry).bgw_notify_pid)
        };
        has_joined.then_some(()).ok_or(Detached)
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
