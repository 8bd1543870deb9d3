//! A context, for one process or for the ranks of a Python object.

use gpuwrite::{ContextOptions, Device, Error, ErrorKind, Group, Result, SingleProcess};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyList;

use crate::boundary::{Unforked, call, exception, refusal};

#[pyclass(frozen, module = "gpuwrite._gpuwrite")]
pub struct Context(pub Unforked<gpuwrite::Context>);

#[pymethods]
impl Context {
    /// Takes any context out of `spares`, so that its buffers can be freed at once if they do not suit.
    #[new]
    fn new(
        py: Python<'_>,
        device: &str,
        memory: Option<u64>,
        ranks: Option<Py<PyAny>>,
        spares: &Bound<'_, PyList>,
    ) -> PyResult<Self> {
        let spare = spares.iter().find_map(|spare| spare.cast::<Self>().ok()?.get().0.get().ok().cloned());
        spares.del_slice(0, spares.len())?;
        let mut options = ContextOptions::default();
        if let Some(bytes) = memory {
            options.set_memory(bytes);
        }
        options.device = match device {
            "cpu" => Device::Cpu,
            "cuda" => Device::Cuda,
            _ => Device::Auto,
        };
        let context = match ranks.map(|ranks| Ranks::new(py, ranks)).transpose()? {
            Some(ranks) => call(py, || gpuwrite::Context::succeeding(spare, Box::new(ranks), &options)),
            None => call(py, || gpuwrite::Context::new(SingleProcess, &options)),
        };
        Ok(Self(Unforked::new(context?)))
    }

    #[staticmethod]
    fn check_launcher(py: Python<'_>, world_size: usize) -> PyResult<()> {
        call(py, || gpuwrite::check_launcher(world_size))
    }

    #[staticmethod]
    fn look_up(py: Python<'_>, path: std::path::PathBuf) {
        py.detach(|| gpuwrite::look_up(&path));
    }

    fn set_host_memory(&self, bytes: Option<u64>) -> PyResult<()> {
        self.0.get().map(|context| context.set_host_memory(bytes)).map_err(exception)
    }

    fn device(&self, py: Python<'_>) -> PyResult<String> {
        call(py, || Ok(self.0.get()?.device()))
    }

    /// Makes the other ranks' opening of a file raise the `pickled` exception.
    fn refuse(&self, py: Python<'_>, pickled: Vec<u8>) -> PyResult<()> {
        call(py, || self.0.get().map(|context| drop(context.refuse(refusal(pickled)))))
    }
}

/// A `Communicator` of `_ranks.py`.
struct Ranks {
    object: Py<PyAny>,
    rank: usize,
    size: usize,
}

impl Ranks {
    fn new(py: Python<'_>, object: Py<PyAny>) -> PyResult<Self> {
        let number = |name: &str| object.bind(py).getattr(name)?.extract();
        Ok(Self { rank: number("rank")?, size: number("size")?, object })
    }

    fn ask<T>(&self, question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| {
            let ranks = self.object.bind(py);
            // A signal may have come while the library was working. If its handler raised an exception inside
            // the collective, this rank would leave the others waiting.
            if let (Err(interruption), Ok(lock)) = (py.check_signals(), ranks.getattr("call_lock")) {
                _ = lock.setattr("interruption", interruption);
            }
            question(ranks).map_err(|error| {
                let is_given_up = error.get_type(py).is(py.get_type::<PyRuntimeError>());
                let message =
                    if is_given_up { error.value(py).to_string() } else { format!("mpi4py: {error}") };
                Error::new(ErrorKind::Communication, message)
            })
        })
    }
}

fn messages(list: Bound<'_, PyAny>) -> PyResult<Vec<Vec<u8>>> {
    Ok(list.extract::<Vec<PyBackedBytes>>()?.iter().map(|bytes| bytes.to_vec()).collect())
}

impl Group for Ranks {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.ask(|ranks| messages(ranks.call_method1("gather", (mine,))?))
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.ask(|ranks| Ok(ranks.call_method1("broadcast", (bytes,))?.extract::<&[u8]>()?.to_vec()))
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        self.ask(|ranks| ranks.call_method1("prefix_sum", (mine,))?.extract())
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        self.ask(|ranks| messages(ranks.call_method1("exchange", (outgoing,))?))
    }

    fn scatter(&self, parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        self.ask(|ranks| Ok(ranks.call_method1("scatter", (parts,))?.extract::<&[u8]>()?.to_vec()))
    }

    fn exchange_with_neighbours(
        &self,
        outgoing: Vec<(usize, Vec<u8>)>,
        incoming: &[(usize, usize)],
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        let senders = Vec::from_iter(incoming.iter().map(|&(rank, _)| rank));
        let received = self
            .ask(|ranks| messages(ranks.call_method1("exchange_with_neighbours", (outgoing, &senders))?))?;
        Ok(senders.into_iter().zip(received).collect())
    }

    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        let least: Vec<i64> =
            self.ask(|ranks| ranks.call_method1("all_reduce_min", (&*values,))?.extract())?;
        values.copy_from_slice(&least);
        Ok(())
    }

    fn split(&self, color: u16) -> Result<Option<Box<dyn Group>>> {
        let part =
            self.ask(|ranks| Self::new(ranks.py(), ranks.call_method1("split", (color,))?.unbind()))?;
        Ok(Some(Box::new(part)))
    }
}
