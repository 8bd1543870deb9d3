//! Creates a context, and has the calls that take one.

use std::cell::RefCell;
use std::ffi::{CString, OsStr, c_char};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gpuwrite::job::Settings;
use gpuwrite::mpi::ffi::{
    MPI_Comm, RSMPI_COMM_NULL, RSMPI_COMM_SELF, RSMPI_COMM_WORLD, RSMPI_Comm_f2c, RSMPI_Fint,
};
use gpuwrite::mpi::topology::SimpleCommunicator;
use gpuwrite::mpi::traits::FromRaw;
use gpuwrite::{Context, ContextOptions, Device, Error, ErrorKind, Group, Mpi, Result, mpi};

use crate::arguments::{self, choice, handle_slot, invalid, null, unsigned};
use crate::boundary::{c_string, guarded};
use crate::file::CFile;
use crate::header::*;
use crate::mpi_check::check_same_mpi;
use crate::reader::CReader;

pub struct CContext {
    pub context: Context,
    pub settings: Settings,
    /// The files that are open, the oldest first.
    pub files: RefCell<Vec<*mut CFile>>,
    /// The readers that are open. Each pointer comes from `Box::into_raw`.
    pub readers: RefCell<Vec<*mut CReader>>,
    device: CString,
}

/// # Safety
/// `pointer` must be null, or from `gpuwrite_init` and not finalised.
pub unsafe fn borrow<'a>(pointer: *const CContext) -> Result<&'a CContext> {
    // SAFETY: passed on from the caller.
    unsafe { pointer.as_ref() }.ok_or_else(|| null("context"))
}

fn check_running() -> Result<()> {
    check_same_mpi()?;
    match mpi::environment::is_initialized() && !mpi::environment::is_finalized() {
        true => Ok(()),
        false => {
            Err(Error::new(ErrorKind::Communication, "MPI is not running: call gpuwrite_init after MPI_Init"))
        }
    }
}

/// # Safety
/// `comm` must be a communicator of our MPI, or `MPI_COMM_NULL`.
unsafe fn group_of(comm: MPI_Comm) -> Result<Mpi> {
    check_running()?;
    // SAFETY: MPI's constants never change. The wrapper is not dropped, so the caller's communicator is not
    // freed.
    unsafe {
        match comm {
            _ if comm == RSMPI_COMM_NULL => Err(invalid("the communicator is MPI_COMM_NULL")),
            _ if comm == RSMPI_COMM_WORLD => Mpi::new(&SimpleCommunicator::world()),
            _ if comm == RSMPI_COMM_SELF => Mpi::new(&SimpleCommunicator::self_comm()),
            _ => {
                let mut is_inter = 0;
                if mpi::ffi::MPI_Comm_test_inter(comm, &mut is_inter) != 0 {
                    return Err(invalid("the communicator is not a live MPI communicator"));
                }
                if is_inter != 0 {
                    return Err(invalid("the communicator is an intercommunicator; give an ordinary one"));
                }
                Mpi::new(&*ManuallyDrop::new(SimpleCommunicator::from_raw(comm)))
            }
        }
    }
}

/// Collective. Gives all ranks the first error in any rank's arguments. The context would do that, but does
/// not exist yet.
fn all_succeed<T>(group: &Mpi, mine: Result<T>) -> Result<T> {
    let fault =
        mine.as_ref().err().map(|error| format!("rank {}: {error}", group.rank())).unwrap_or_default();
    let first = group.gather(fault.as_bytes())?.into_iter().find(|fault| !fault.is_empty());
    match group.broadcast(first.unwrap_or_default())? {
        fault if fault.is_empty() => mine,
        fault => Err(invalid(String::from_utf8_lossy(&fault))),
    }
}

/// # Safety
/// The contract of `arguments::read` applies, and the options' `config` must last as long as `'a`.
unsafe fn read_options<'a>(options: *const gpuwrite_options) -> Result<(ContextOptions, Option<&'a Path>)> {
    const DEVICES: [(u32, Device); 3] = [
        (GPUWRITE_DEVICE_AUTO, Device::Auto),
        (GPUWRITE_DEVICE_CUDA, Device::Cuda),
        (GPUWRITE_DEVICE_CPU, Device::Cpu),
    ];
    // SAFETY: passed on from the caller.
    let given = unsafe { arguments::read(options) }?;
    // SAFETY: passed on from the caller.
    let config = unsafe { arguments::bytes(given.config, "config") }.ok();
    let mut options = ContextOptions::default();
    options.device = choice(given.device, "device", &DEVICES)?;
    options.catch_signals = given.catch_signals != 0;
    options.host_memory = match given.host_memory {
        0 => None,
        bytes if bytes == i64::from(GPUWRITE_NO_HOST_MEMORY) => Some(0),
        bytes => Some(unsigned(bytes, "host_memory")?),
    };
    if given.memory != 0 {
        options.set_memory(unsigned(given.memory, "memory")?);
    }
    Ok((options, config.map(|path| Path::new(OsStr::from_bytes(path)))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_init(
    comm: MPI_Comm,
    options: *const gpuwrite_options,
    context: *mut *mut CContext,
) -> gpuwrite_status {
    guarded(|| {
        // SAFETY: the header has the caller vouch for all three arguments.
        let (slot, given, group) =
            unsafe { (handle_slot(context, "context"), read_options(options), group_of(comm)?) };
        let (slot, (options, config)) = all_succeed(&group, slot.and_then(|slot| Ok((slot, given?))))?;
        let settings = Settings::read(&group, config)?;
        let context = Context::new(group, &settings.context(options))?;
        let device = c_string(&context.device());
        let (files, readers) = Default::default();
        *slot = Box::into_raw(Box::new(CContext { context, settings, files, readers, device }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_init_fortran(
    comm: RSMPI_Fint,
    options: *const gpuwrite_options,
    context: *mut *mut CContext,
) -> gpuwrite_status {
    // SAFETY: a handle is converted only while MPI runs. Otherwise `gpuwrite_init` reports the error.
    unsafe {
        let comm = if check_running().is_ok() { RSMPI_Comm_f2c(comm) } else { RSMPI_COMM_NULL };
        gpuwrite_init(comm, options, context)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_device_name(context: *const CContext) -> *const c_char {
    // SAFETY: the header has the caller vouch for the pointer.
    unsafe { context.as_ref() }.map_or(c"".as_ptr(), |context| context.device.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_poll_closing(
    context: *const CContext,
    remaining: *mut i64,
) -> gpuwrite_status {
    guarded(|| {
        // SAFETY: the header has the caller vouch for both pointers.
        unsafe {
            let count = borrow(context)?.context.poll_closing()?;
            if !remaining.is_null() {
                remaining.write(count as i64);
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_wait_closing(context: *const CContext) -> gpuwrite_status {
    // SAFETY: the header has the caller vouch for the pointer.
    guarded(|| unsafe { borrow(context) }?.context.wait_closing())
}
