//! Streams and events.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result::{self, stream::StreamKind};
use cudarc::driver::sys::{self, CUevent_flags, CUevent_wait_flags};

use super::abi::GW_BLOCK_THREADS;
use super::{Context, DeviceBuffer};
use crate::error::{Error, Result};

pub(crate) struct Stream {
    context: Arc<Context>,
    pub(super) raw: sys::CUstream,
}

pub(crate) struct Event {
    context: Arc<Context>,
    raw: sys::CUevent,
}

// SAFETY: the driver's handles may be used from any thread, and it does its own locking.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}
// SAFETY: as above.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

/// A kernel's argument, as the driver takes it.
pub(crate) fn argument<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

impl Stream {
    /// A stream that neither waits for the default stream nor holds it up.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let raw = context.run(|| Ok(result::stream::create(StreamKind::NonBlocking)?))?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.context.run(|| Ok(unsafe { result::stream::synchronize(self.raw) }?))
    }

    /// An event that happens when the work queued so far is done.
    pub fn mark(&self) -> Result<Event> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { Event::on(&self.context, self.raw) }
    }

    /// Makes later work on this stream wait for what is queued on the caller's stream now.
    ///
    /// # Safety
    /// `stream` must be a live stream of this context, or one of the default streams.
    pub unsafe fn follow(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.wait(&unsafe { Event::on(&self.context, stream.cast()) }?)
    }

    /// Makes later work on this stream wait for `event`.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: the stream and the event are live.
        self.context.run(|| Ok(unsafe { result::stream::wait_event(self.raw, event.raw, flags) }?))
    }

    /// Makes later work on the caller's stream wait for what is queued on this one now.
    ///
    /// # Safety
    /// As for `follow`.
    pub unsafe fn lead(&self, stream: *mut c_void) -> Result<()> {
        let (event, flags) = (self.mark()?, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT);
        // SAFETY: the caller vouches for its stream, and the event is live.
        self.context.run(|| Ok(unsafe { result::stream::wait_event(stream.cast(), event.raw, flags) }?))
    }

    /// Copies to the start of `buffer`. `values`, which are not pinned, are free on return.
    pub fn upload<T: Copy>(&self, values: &[T], buffer: &DeviceBuffer) -> Result<()> {
        let to = buffer.span(0, size_of_val(values));
        // SAFETY: the span is inside the buffer, and the driver stages pageable memory before returning.
        self.context.run(|| Ok(unsafe { result::memcpy_htod_async(to, values, self.raw) }?))
    }

    /// Queues a copy from pinned memory to `offset` in `buffer`.
    ///
    /// # Safety
    /// `from` must not be changed, nor `buffer` reused, until the copy has ended.
    pub unsafe fn start_upload(&self, from: &[u8], buffer: &DeviceBuffer, offset: u64) -> Result<()> {
        let to = buffer.span(offset, from.len());
        // SAFETY: the span is inside the buffer, and the caller keeps both sides until the end.
        self.context.run(|| Ok(unsafe { result::memcpy_htod_async(to, from, self.raw) }?))
    }

    /// Sets bytes on the device to 0.
    ///
    /// # Safety
    /// They must lie in a buffer of ours.
    pub unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.context.run(|| Ok(unsafe { result::memset_d8_async(address, 0, bytes, self.raw) }?))
    }

    /// Copies from `offset` in `buffer` after the work queued so far, and waits for that.
    pub fn download<T: bytemuck::Pod>(
        &self,
        buffer: &DeviceBuffer,
        offset: u64,
        values: &mut [T],
    ) -> Result<()> {
        let from = buffer.span(offset, size_of_val(values));
        // SAFETY: the span is inside the buffer, any bytes are a `T`, and the copy ends before we return.
        self.context.run(|| Ok(unsafe { result::memcpy_dtoh_async(values, from, self.raw) }?))?;
        self.synchronize()
    }

    /// Queues a copy from `offset` in `buffer` to pinned memory.
    ///
    /// # Safety
    /// `to` must not be read, nor `buffer` reused, until the copy has ended.
    pub unsafe fn start_download(&self, buffer: &DeviceBuffer, offset: u64, to: &mut [u8]) -> Result<()> {
        let from = buffer.span(offset, to.len());
        // SAFETY: the span is inside the buffer, and the caller keeps both sides until the end.
        self.context.run(|| Ok(unsafe { result::memcpy_dtoh_async(to, from, self.raw) }?))
    }

    /// Queues the kernel of this name, on `blocks` blocks.
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters, and all that it reads or writes through
    /// them must stay valid until it has ended.
    pub unsafe fn launch(&self, name: &str, blocks: u64, arguments: &mut [*mut c_void]) -> Result<()> {
        let kernel = self.context.kernel(name)?;
        let grid = (u32::try_from(blocks).map_err(Error::internal)?, 1, 1);
        let block = (GW_BLOCK_THREADS, 1, 1);
        // SAFETY: passed on from the caller.
        self.context
            .run(|| Ok(unsafe { result::launch_kernel(kernel, grid, block, 0, self.raw, arguments) }?))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.synchronize();
        // SAFETY: this is the stream's last use.
        let _ = self.context.run(|| Ok(unsafe { result::stream::destroy(self.raw) }?));
    }
}

impl Event {
    /// # Safety
    /// `stream` must be a live stream of `context`, or one of the default streams.
    pub unsafe fn on(context: &Arc<Context>, stream: sys::CUstream) -> Result<Self> {
        context.run(|| {
            let event = Self {
                context: context.clone(),
                raw: result::event::create(CUevent_flags::CU_EVENT_DEFAULT)?,
            };
            // SAFETY: the event is new, and the caller vouches for the stream.
            unsafe { result::event::record(event.raw, stream) }?;
            Ok(event)
        })
    }

    /// Waits for this event, and returns how long after `earlier` it happened.
    pub fn wait_since(&self, earlier: &Self) -> Result<Duration> {
        // SAFETY: both events are live and recorded.
        let milliseconds = self.context.run(|| unsafe {
            result::event::synchronize(self.raw)?;
            Ok(result::event::elapsed(earlier.raw, self.raw)?)
        })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the event's last use; the driver keeps it for streams that wait on it.
        let _ = self.context.run(|| Ok(unsafe { result::event::destroy(self.raw) }?));
    }
}
