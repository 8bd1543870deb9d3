//! Names our stages in NVIDIA's profilers. Without a profiler, a range costs only a call that does nothing.

/// An NVTX range on this thread, which ends when the value is dropped.
pub struct ProfileRange(std::marker::PhantomData<*const ()>);

impl ProfileRange {
    pub fn begin(name: &str) -> Self {
        nvtx::range_push!("gpuwrite: {}", name);
        Self(std::marker::PhantomData)
    }
}

impl Drop for ProfileRange {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
