//! Streams and events.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::sys::{self, CUstream_flags};

use super::abi::GW_BLOCK_THREADS;
use super::{Context, DeviceBuffer, driver};
use crate::error::{Error, Result};
use crate::system::lock;

/// The host waits for a stream when the sources of its uploads take more than this many bytes.
const MOST_KEPT_BYTES: usize = 16 << 20;

pub struct Stream {
    context: Arc<Context>,
    pub(super) raw: sys::CUstream,
    kept: Mutex<KeptUploads>,
}

/// The sources of uploads that may not have ended. CUDA does not promise to have read pageable memory by
/// the time that an asynchronous copy returns.
#[derive(Default)]
struct KeptUploads {
    sources: Vec<Box<dyn Send>>,
    bytes: usize,
}

pub struct Event {
    context: Arc<Context>,
    raw: sys::CUevent,
    has_time: bool,
}

/// The end of the work that was queued on a stream. Dropping it waits for that work.
pub struct Fence {
    event: Arc<Event>,
    uploads: KeptUploads,
}

impl Fence {
    pub fn event(&self) -> &Arc<Event> {
        &self.event
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        if self.event.wait().is_err() {
            // The driver may still read the sources of the uploads.
            std::mem::forget(std::mem::take(&mut self.uploads));
        }
    }
}

// SAFETY: the driver's handles may be used from any thread, and it does its own locking.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}
// SAFETY: as above.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

/// Returns a kernel's argument in the form that the driver takes.
pub(crate) fn argument<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

impl Stream {
    /// Creates a stream that neither waits for the default stream nor holds it up.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes one handle.
        context.run(|| unsafe { driver::cuStreamCreate(&mut raw, flags) }.check())?;
        Ok(Self { context: context.clone(), raw, kept: Mutex::default() })
    }

    pub fn synchronize(&self) -> Result<()> {
        // The uploads taken here are queued already, so the wait covers them. Uploads that other threads
        // queue during the wait stay kept.
        let queued = std::mem::take(&mut *lock(&self.kept));
        // SAFETY: the stream lives as long as `self`.
        let waited = self.context.run(|| unsafe { driver::cuStreamSynchronize(self.raw) }.check());
        if waited.is_err() {
            let mut kept = lock(&self.kept);
            kept.sources.extend(queued.sources);
            kept.bytes += queued.bytes;
        }
        waited
    }

    /// Returns an event that happens when the work queued so far is done.
    pub fn mark(&self) -> Result<Event> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { Event::on(&self.context, self.raw) }
    }

    /// Does what `mark` does, with an event that also has a time. Such an event costs the GPU more.
    pub fn mark_time(&self) -> Result<Event> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { Event::record(&self.context, self.raw, true) }
    }

    /// Returns a fence after the work queued so far, whose event has a time.
    pub fn fence(&self) -> Result<Fence> {
        let mut kept = lock(&self.kept);
        Ok(Fence { event: Arc::new(self.mark_time()?), uploads: std::mem::take(&mut *kept) })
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
        // SAFETY: the stream and the event are live.
        self.context.run(|| unsafe { driver::cuStreamWaitEvent(self.raw, event.raw, 0) }.check())
    }

    /// Makes later work on the caller's stream wait for what is queued on this one now.
    ///
    /// # Safety
    /// The conditions are those of `follow`.
    pub unsafe fn lead(&self, stream: *mut c_void) -> Result<()> {
        let event = self.mark()?;
        // SAFETY: the caller vouches for its stream, and the event is live.
        self.context.run(|| unsafe { driver::cuStreamWaitEvent(stream.cast(), event.raw, 0) }.check())
    }

    /// Copies `values` to `offset` in `buffer` after the work queued so far, and waits for the copy.
    pub fn upload_at<T: Copy>(&self, values: &[T], buffer: &DeviceBuffer, offset: u64) -> Result<()> {
        // SAFETY: `values` are borrowed until the stream has been waited for.
        let queued = unsafe { self.start_upload(values, buffer, offset) };
        queued.and(self.synchronize())
    }

    /// Queues a copy of `values` to the start of `buffer`, and keeps them until it has ended.
    pub fn upload_owned<T: Copy + Send + 'static>(
        &self,
        values: Vec<T>,
        buffer: &DeviceBuffer,
    ) -> Result<()> {
        // SAFETY: `values` are kept until the stream has been waited for, and moving a `Vec` does not move its
        // elements.
        let queued = unsafe { self.start_upload(&values, buffer, 0) };
        let mut kept = lock(&self.kept);
        kept.bytes += size_of_val(&values[..]);
        kept.sources.push(Box::new(values));
        let is_too_much = kept.bytes > MOST_KEPT_BYTES;
        drop(kept);
        if is_too_much { queued.and(self.synchronize()) } else { queued }
    }

    /// Queues a copy to `offset` in `buffer`.
    ///
    /// # Safety
    /// `from` must not be changed or freed, nor `buffer` reused, until the copy has ended. This holds for
    /// pageable memory too.
    pub unsafe fn start_upload<T: Copy>(&self, from: &[T], buffer: &DeviceBuffer, offset: u64) -> Result<()> {
        let bytes = size_of_val(from);
        let to = buffer.span(offset, bytes);
        self.context.run(|| {
            // SAFETY: the span is inside the buffer, and the caller keeps both sides until the end.
            unsafe { driver::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), bytes, self.raw) }.check()
        })
    }

    /// Sets bytes on the device to 0.
    ///
    /// # Safety
    /// The bytes must lie in a buffer of ours.
    pub unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.context.run(|| unsafe { driver::cuMemsetD8Async(address, 0, bytes, self.raw) }.check())
    }

    /// Copies from `offset` in `buffer` after the work queued so far, and waits for the copy.
    pub fn download<T: bytemuck::Pod>(
        &self,
        buffer: &DeviceBuffer,
        offset: u64,
        values: &mut [T],
    ) -> Result<()> {
        // SAFETY: `values` are borrowed until the stream has been waited for.
        let queued = unsafe { self.start_download(buffer, offset, bytemuck::cast_slice_mut(values)) };
        queued.and(self.synchronize())
    }

    /// Queues a copy from `offset` in `buffer` to pinned memory.
    ///
    /// # Safety
    /// `to` must not be read, nor `buffer` reused, until the copy has ended.
    pub unsafe fn start_download(&self, buffer: &DeviceBuffer, offset: u64, to: &mut [u8]) -> Result<()> {
        let from = buffer.span(offset, to.len());
        self.context.run(|| {
            // SAFETY: the span is inside the buffer, and the caller keeps both sides until the end.
            unsafe { driver::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), self.raw) }.check()
        })
    }

    /// Queues the kernel of this name, on `blocks` thread blocks.
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters, and all that it reads or writes through
    /// them must stay valid until it has ended.
    pub unsafe fn launch(&self, name: &str, blocks: u64, arguments: &mut [*mut c_void]) -> Result<()> {
        let kernel = self.context.kernel(name)?;
        let blocks = u32::try_from(blocks).map_err(Error::internal)?;
        let arguments = arguments.as_mut_ptr();
        let extra = std::ptr::null_mut();
        // SAFETY: passed on from the caller.
        self.context.run(|| unsafe {
            driver::cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                GW_BLOCK_THREADS,
                1,
                1,
                0,
                self.raw,
                arguments,
                extra,
            )
            .check()
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.synchronize().is_err() {
            // The driver may still read the sources of the kept uploads.
            std::mem::forget(std::mem::take(&mut *lock(&self.kept)));
        }
        // SAFETY: this is the stream's last use.
        let _ = self.context.run(|| unsafe { driver::cuStreamDestroy_v2(self.raw) }.check());
    }
}

impl Event {
    /// # Safety
    /// `stream` must be a live stream of `context`, or one of the default streams.
    pub unsafe fn on(context: &Arc<Context>, stream: sys::CUstream) -> Result<Self> {
        // SAFETY: passed on from the caller.
        unsafe { Self::record(context, stream, false) }
    }

    /// # Safety
    /// The conditions are those of `on`.
    unsafe fn record(context: &Arc<Context>, stream: sys::CUstream, has_time: bool) -> Result<Self> {
        let event = Self { context: context.clone(), raw: context.take_event(has_time)?, has_time };
        // SAFETY: nothing else uses the event, and the caller vouches for the stream.
        context.run(|| unsafe { driver::cuEventRecord(event.raw, stream) }.check())?;
        Ok(event)
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live and recorded.
        self.context.run(|| unsafe { driver::cuEventSynchronize(self.raw) }.check())
    }

    /// Waits for this event, and returns how long after `earlier` it happened. Both must have a time.
    pub fn wait_since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live and recorded.
        self.context.run(|| unsafe {
            driver::cuEventSynchronize(self.raw).check()?;
            driver::cuEventElapsedTime(&mut milliseconds, earlier.raw, self.raw).check()
        })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.give_back_event(self.raw, self.has_time);
    }
}
