//! Reading that leaves nothing behind.

use crate::pg::error::{self, Report};
use crate::pg::{sys, xact};

/// Runs `body`, which writes nothing, in a subtransaction that is then rolled back, and its locks with
/// it. Its queries are not compiled, which would take longer than any on the catalogs does.
pub fn read_apart<T>(body: impl FnOnce() -> T) -> Result<T, Box<Report>> {
    xact::assert_open();
    let (context, source) = (sys::GucContext::PGC_USERSET, sys::GucSource::PGC_S_SESSION);
    let (name, value, action) = (c"jit".as_ptr(), c"off".as_ptr(), sys::GucAction::GUC_ACTION_SAVE);
    // SAFETY: the subtransaction is ended on either way out, which also puts the setting back.
    unsafe {
        let (memory, owner) = (sys::CurrentMemoryContext, sys::CurrentResourceOwner);
        sys::BeginInternalSubTransaction(std::ptr::null());
        let result = error::catch(|| {
            sys::set_config_option(name, value, context, source, action, true, 0, false);
            body()
        });
        sys::RollbackAndReleaseCurrentSubTransaction();
        (sys::CurrentMemoryContext, sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}
