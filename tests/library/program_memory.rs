//! A program's own CUDA memory, which is reached without a context of ours.

use std::process::Command;

use cudarc::driver::{result, sys};
use gpuwrite_core::cuda::{self, DeviceMemory, Gpu, MemoryKind};

use crate::backend::{Backend, load_emulator};

mod emulated {
    #[test]
    #[cfg_attr(not(cuda_kernels), ignore = "this build is CPU-only")]
    fn every_kind_of_memory_is_reached_from_any_thread() {
        super::every_kind_of_memory_is_reached_from_any_thread(crate::backend::Backend::Emulated);
    }
}

mod gpu {
    #[test]
    #[ignore = "needs a GPU"]
    fn every_kind_of_memory_is_reached_from_any_thread() {
        super::every_kind_of_memory_is_reached_from_any_thread(crate::backend::Backend::Gpu);
    }
}

/// Copies to and from the 1000 bytes at `address`, and checks that the thread keeps its context.
fn assert_reached(address: u64, kind: MemoryKind, ordinal: usize) {
    let current = result::ctx::get_current().unwrap();
    let memory = DeviceMemory::at(address + 999).unwrap();
    assert_eq!((memory.kind(), memory.ordinal()), (kind, ordinal));
    let sent: Vec<u8> = (0..1000).map(|_| fastrand::u8(..)).collect();
    let mut found = [0; 993];
    // SAFETY: the allocation has that many bytes, and the stream is the default one.
    unsafe {
        memory.wait(None).unwrap();
        memory.wait(Some(std::ptr::null_mut())).unwrap();
        memory.upload(address, &sent).unwrap();
        memory.download(address + 7, &mut found).unwrap();
    }
    assert_eq!(found, sent[7..]);
    assert_eq!(result::ctx::get_current().unwrap(), current);
}

fn every_kind_of_memory_is_reached_from_any_thread(backend: Backend) {
    let _processor = backend.processor();
    let plain = backend.array(&[0; 1000]);
    // SAFETY: the array has made a context current.
    let (pooled, managed, pinned) = unsafe {
        (
            result::malloc_async(std::ptr::null_mut(), 1000).unwrap(),
            result::malloc_managed(1000, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL).unwrap(),
            result::malloc_host(1000, 0).unwrap(),
        )
    };
    let allocations = [
        (plain.at(0) as u64, MemoryKind::Device),
        (pooled, MemoryKind::Device),
        (managed, MemoryKind::Managed),
        (pinned as u64, MemoryKind::Pinned),
    ];
    let check = |current_ordinal| {
        assert_eq!(cuda::current_ordinal(), current_ordinal);
        allocations.iter().for_each(|&(address, kind)| assert_reached(address, kind, 0));
        assert!(DeviceMemory::at(allocations.as_ptr() as u64).is_none());
    };
    check(Some(0));
    std::thread::scope(|scope| scope.spawn(|| check(None)).join().unwrap());

    // SAFETY: the child only asks about an address, and exits.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(DeviceMemory::at(allocations.as_ptr() as u64).is_some().into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    // SAFETY: the allocations are not used again.
    unsafe {
        result::free_sync(pooled).unwrap();
        result::free_sync(managed).unwrap();
        result::free_host(pinned).unwrap();
    }
}

/// This test runs itself again, in a process where no other test has loaded CUDA.
#[test]
#[cfg_attr(not(cuda_kernels), ignore = "this build is CPU-only")]
fn cuda_is_noticed_when_the_program_loads_it_and_each_gpu_is_told_apart() {
    const IS_ALONE: &str = "GPUWRITE_TEST_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]);
        let output = again
            .env(IS_ALONE, "1")
            .env("EMULATED_GPUS", "2")
            .env_remove("CUDA_VISIBLE_DEVICES")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains(" 1 passed"), "{text}");
        return;
    }
    let on_host = IS_ALONE.as_ptr() as u64;
    assert!(DeviceMemory::at(on_host).is_none() && !cuda::is_loaded() && cuda::current_ordinal().is_none());
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda.so"));
    load_emulator();
    assert!(cuda::is_loaded() && DeviceMemory::at(on_host).is_none());

    assert_eq!(cuda::ordinal_for(3).unwrap(), 1);
    let _makes_the_first_gpu_current = Backend::Emulated.array(&[0]);
    assert_eq!(cuda::ordinal_for(3).unwrap(), 0);
    let second = Gpu::open_on(1).unwrap();
    assert_reached(second.take(1000).unwrap().address(), MemoryKind::Device, 1);
    assert_eq!(cuda::current_ordinal(), Some(0));
    assert!(Gpu::open_on(2).is_err_and(|error| error.to_string().contains("there is no GPU 2")));
}
