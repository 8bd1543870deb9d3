//! The library as `ours.py` calls it, so that gpuwrite shares a process and its arrays with the peers. The C
//! interface is not used because it has no stage times, and cannot drop a file without writing it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::ffi::{CStr, CString, c_char};

use gpuwrite::mpi::topology::SimpleCommunicator;
use gpuwrite::{
    Block, Codec, Context, ContextOptions, Dataset, DatasetSpec, Destination, Device, Effort, File,
    FileOptions, Mpi, Reader, Rounding,
};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const NAME: &str = "array";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Create(Creation),
    Write { address: usize, offset: Vec<u64>, shape: Vec<u64>, strides: Option<Vec<i64>>, wait: bool },
    Chunks {},
    Close {},
    Discard {},
    Read { path: String, address: usize, on_gpu: bool },
    Stop {},
}

/// A request for a file with one dataset. A field that is left out has the library's default.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Creation {
    path: String,
    on_gpu: bool,
    memory: Option<u64>,
    sync: bool,
    statistics: bool,
    shape: Vec<u64>,
    dtype: String,
    chunks: Option<Vec<u64>>,
    fill_value: Option<f64>,
    #[serde(default)]
    codec: Codec,
    #[serde(default)]
    effort: Effort,
    #[serde(default)]
    predictor: bool,
    keep_bits: Option<u32>,
    abs_error: Option<f64>,
    rel_error: Option<f64>,
}

#[derive(Default)]
struct State {
    file: Option<(File, Dataset)>,
    /// The contexts are kept, as in a simulation, so that starting CUDA and allocating buffers is not timed.
    contexts: HashMap<(bool, Option<u64>), Context>,
    answer: CString,
}

impl State {
    fn context(&mut self, on_gpu: bool, memory: Option<u64>) -> Result<&Context> {
        Ok(match self.contexts.entry((on_gpu, memory)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut options = ContextOptions::default();
                options.device = if on_gpu { Device::Cuda } else { Device::Cpu };
                options.memory = memory.unwrap_or(options.memory);
                entry.insert(Context::new(Mpi::new(&SimpleCommunicator::world())?, &options)?)
            }
        })
    }

    fn create(&mut self, asked: Creation) -> Result<()> {
        let mut options = FileOptions::default();
        (options.sync, options.statistics) = (asked.sync, asked.statistics);
        let rounding = (asked.keep_bits.map(Rounding::KeepBits))
            .or(asked.abs_error.map(Rounding::AbsError))
            .or(asked.rel_error.map(Rounding::RelError));
        let mut spec = DatasetSpec::new(NAME, &asked.shape, asked.dtype.parse()?)
            .codec(asked.codec)
            .effort(asked.effort)
            .predictor(asked.predictor)
            .rounding(rounding);
        if let Some(chunks) = &asked.chunks {
            spec = spec.chunks(chunks);
        }
        if let Some(value) = asked.fill_value {
            spec = spec.fill_value(value);
        }
        let mut file = File::create(self.context(asked.on_gpu, asked.memory)?, &asked.path, &options)?;
        let dataset = file.create_dataset(&spec)?;
        self.file = Some((file, dataset));
        Ok(())
    }

    /// # Safety
    /// The contract of [`ask`] applies.
    unsafe fn serve(&mut self, request: &CStr) -> Result<Value> {
        const NO_FILE: &str = "no file is open";
        match serde_json::from_slice(request.to_bytes())? {
            Request::Create(asked) => self.create(asked)?,
            Request::Write { address, offset, shape, strides, wait } => {
                let (file, dataset) = self.file.as_mut().ok_or(NO_FILE)?;
                // SAFETY: passed on from the caller.
                let block = unsafe { Block::from_pointer(address as *const _, &offset, &shape) };
                let blocks = [strides.map_or(block.clone(), |strides| block.strides(&strides))];
                if wait { file.write(*dataset, &blocks) } else { file.write_async(*dataset, &blocks) }?;
            }
            Request::Chunks {} => {
                let (file, dataset) = self.file.as_ref().ok_or(NO_FILE)?;
                return Ok(json!(file.chunks(*dataset)));
            }
            Request::Close {} => return Ok(json!(self.file.take().ok_or(NO_FILE)?.0.close()?)),
            Request::Discard {} => self.file = None,
            Request::Read { path, address, on_gpu } => {
                let reader = Reader::open(self.context(on_gpu, None)?, path)?;
                let dataset = reader.dataset(NAME)?;
                let offset = vec![0; dataset.shape().len()];
                // SAFETY: passed on from the caller.
                let whole = unsafe { Destination::from_pointer(address as *mut _, &offset, dataset.shape()) };
                reader.read(&dataset, &[whole])?;
            }
            Request::Stop {} => *self = Self::default(),
        }
        Ok(Value::Null)
    }
}

/// Takes a request as JSON, and returns `{"result": …}` or `{"error": …}`. The answer lasts until the next
/// call.
///
/// # Safety
/// MPI must be running, and `request` must be a C string. Any address in the request must hold the array
/// until the file is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ask(request: *const c_char) -> *const c_char {
    thread_local!(static STATE: RefCell<State> = RefCell::default());
    STATE.with_borrow_mut(|state| {
        // SAFETY: passed on from the caller.
        let answer = match unsafe { state.serve(CStr::from_ptr(request)) } {
            Ok(result) => json!({ "result": result }),
            Err(error) => json!({ "error": error.to_string() }),
        };
        state.answer = CString::new(answer.to_string()).unwrap_or_default();
        state.answer.as_ptr()
    })
}
