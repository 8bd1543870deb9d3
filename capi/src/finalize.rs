//! Ends a context.

use gpuwrite::Result;

use crate::boundary::guarded;
use crate::context::{CContext, borrow};
use crate::file::take;
use crate::header::*;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_finalize(context: *mut CContext) -> gpuwrite_status {
    guarded(|| {
        // SAFETY: the header has the caller vouch for the pointer.
        let Ok(live) = (unsafe { borrow(context) }) else { return Ok(()) };
        // SAFETY: these are the readers that have not been closed.
        live.readers.take().into_iter().for_each(|reader| drop(unsafe { Box::from_raw(reader) }));
        // SAFETY: these are the files that have not been closed.
        let close = |file| unsafe { take(file) }.close_unless_failed();
        let mut outcomes: Vec<Result<()>> = live.files.take().into_iter().map(close).collect();
        outcomes.push(live.context.leave());
        // SAFETY: `gpuwrite_init` made this box, and nothing points to it any more.
        drop(unsafe { Box::from_raw(context) });
        outcomes.into_iter().collect()
    })
}
