//! Gathers the boxes of one write.
//!
//! A NumPy or CuPy array that fits its box as it is takes no Python code. Every other entry goes to the package,
//! which casts, packs or broadcasts the array, or raises the exception.

use std::collections::HashMap;

use gpuwrite::{BlockRef, Contents, Dataset, File, Kind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::arrays::{DEFAULT_STREAM, ElementType, Layout, cupy_ndarray, cupy_stream, numpy};
use crate::selection::{MOST_AXES, Selected};
use crate::values::Elements;
use crate::writing::Writer;

/// The attributes that make a dataset packed, so that the package must check what is assigned to it.
pub const SCALING_ATTRIBUTES: [&str; 2] = ["scale_factor", "add_offset"];

/// The boxes of a write, and the arrays that hold their elements.
#[pyclass(frozen, module = "gpuwrite._gpuwrite")]
#[derive(Default)]
pub struct Batch {
    /// The paths of the datasets that the write names, including those for which this rank has no elements.
    pub paths: Vec<String>,
    boxes: Vec<Placed>,
    /// The offset and then the shape of each box.
    corners: Vec<u64>,
    strides: Vec<i64>,
    /// The `View` of each array that the package has described.
    #[pyo3(get)]
    views: Vec<Py<PyAny>>,
    numpy_arrays: Vec<Py<PyAny>>,
    /// A list of the CuPy arrays, if there are any.
    #[pyo3(get)]
    cupy_arrays: Option<Py<PyList>>,
    #[pyo3(get)]
    cupy_bytes: u64,
    /// The GPUs and streams on which the CuPy arrays are in use.
    #[pyo3(get)]
    cupy_streams: Vec<(i32, usize)>,
}

struct Placed {
    /// The dataset's place in `paths`.
    dataset: usize,
    axes: usize,
    address: usize,
    stream: usize,
}

#[pymethods]
impl Batch {
    /// Gathers `entries`, each of which is a dataset, an index and an array. `find` returns a dataset's path and
    /// its `dtype`. `prepare` takes a path, an index and an array, and returns a `View` and its boxes.
    #[new]
    fn new<'py>(
        writer: &Writer,
        entries: &Bound<'py, PyAny>,
        find: Bound<'py, PyAny>,
        prepare: Bound<'py, PyAny>,
    ) -> PyResult<Self> {
        let py = entries.py();
        let mut gathering = Gathering {
            batch: Self::default(),
            writer,
            find,
            prepare,
            targets: Vec::new(),
            places: HashMap::new(),
            last: 0,
            numpy_type: numpy(py)?.ndarray.bind(py),
            cupy_type: None,
            cupy_stream: None,
        };
        let is_lazy = !entries.is_exact_instance_of::<PyList>() && !entries.is_exact_instance_of::<PyTuple>();
        if !is_lazy {
            gathering.batch.boxes.reserve(entries.len()?);
        }
        for entry in entries.try_iter()? {
            // A generator may change the current stream between its entries.
            gathering.cupy_stream.take_if(|_| is_lazy);
            gathering.add(entry?)?;
        }
        Ok(gathering.batch)
    }

    /// Returns a batch of boxes of one dataset, whose arrays the caller keeps.
    #[staticmethod]
    fn of_boxes(path: String, boxes: Vec<Elements>) -> Self {
        let mut batch = Self { paths: vec![path], ..Self::default() };
        batch.push_all(0, &boxes);
        batch
    }
}

impl Batch {
    fn push(&mut self, placed: Placed, offset: &[u64], shape: &[u64], strides: &[i64]) {
        self.corners.extend(offset[..placed.axes].iter().chain(&shape[..placed.axes]));
        self.strides.extend_from_slice(&strides[..placed.axes]);
        self.boxes.push(placed);
    }

    fn push_all(&mut self, dataset: usize, boxes: &[Elements]) {
        for &Elements(ref offset, ref shape, _, address, ref strides, stream) in boxes {
            self.push(Placed { dataset, axes: shape.len(), address, stream }, offset, shape, strides);
        }
    }

    /// Returns each box, with its offset, its shape and its strides.
    fn described(&self) -> impl Iterator<Item = (&Placed, &[u64], &[u64], &[i64])> {
        self.boxes.iter().scan(0, |first, placed| {
            let (offset, shape) = self.corners[2 * *first..][..2 * placed.axes].split_at(placed.axes);
            let strides = &self.strides[*first..][..placed.axes];
            *first += placed.axes;
            Some((placed, offset, shape, strides))
        })
    }

    /// Writes the boxes. `datasets` has the handle of each path.
    pub fn write(&self, file: &mut File, datasets: &[Dataset], wait: bool) -> gpuwrite::Result<()> {
        file.write_given(None, wait, self.boxes.len(), |add| {
            let mut boxes = self.described().peekable();
            while let Some((&Placed { dataset, address, stream, .. }, offset, shape, strides)) = boxes.next()
            {
                let mut followers = || {
                    let (next, offset, ..) = boxes.next_if(|(next, _, its_shape, its_strides)| {
                        (next.dataset, next.stream) == (dataset, stream)
                            && its_shape.iter().eq(shape)
                            && its_strides.iter().eq(strides)
                    })?;
                    Some((next.address as _, offset))
                };
                // SAFETY: each box is from an array of the dataset's type, which is kept until the write has read it.
                add(datasets[dataset], unsafe {
                    BlockRef::new(address as _, [offset, shape], strides, None, stream as _)
                        .followed_by(&mut followers)
                })?;
            }
            Ok(())
        })
    }
}

/// A dataset as an entry has named it.
struct Target<'py> {
    /// The entry's object, whose address stays taken while it is held here.
    name: Bound<'py, PyAny>,
    /// The form of the arrays that the dataset takes as they are, if it takes any now.
    form: Option<(Extent, ElementType<'py>)>,
}

/// A dataset's kind and its lengths. An axis of steps ends with the step that has begun.
struct Extent {
    kind: Kind,
    lengths: Vec<u64>,
}

impl Extent {
    /// Returns None if the dataset is packed, or cannot be written now.
    fn of(contents: &Contents, path: &str) -> Option<Self> {
        let dataset = contents.dataset(path)?;
        let kind = dataset.kind();
        let is_packed = SCALING_ATTRIBUTES.iter().any(|name| contents.attribute(path, name).is_some());
        let lengths = if kind == Kind::Steps { contents.shape(path)? } else { dataset.shape.clone() };
        (!is_packed && (kind == Kind::Fixed || contents.is_in_step())).then_some(Self { kind, lengths })
    }
}

struct Gathering<'g, 'py> {
    batch: Batch,
    writer: &'g Writer,
    find: Bound<'py, PyAny>,
    prepare: Bound<'py, PyAny>,
    /// The target of each of the batch's paths.
    targets: Vec<Target<'py>>,
    /// The place of each target, by the address of its name.
    places: HashMap<usize, usize>,
    /// The place of the last entry's target.
    last: usize,
    numpy_type: &'g Bound<'py, PyAny>,
    cupy_type: Option<Bound<'py, PyAny>>,
    /// CuPy's current stream, once an array has been asked for it.
    cupy_stream: Option<usize>,
}

impl<'py> Gathering<'_, 'py> {
    fn add(&mut self, entry: Bound<'py, PyAny>) -> PyResult<()> {
        let entry = match entry.cast_into::<PyTuple>() {
            Ok(entry) => entry,
            Err(other) => {
                let other = other.into_inner();
                PyTuple::new(other.py(), other.try_iter()?.take(4).collect::<PyResult<Vec<_>>>()?)?
            }
        };
        if entry.len() != 3 {
            return Err(PyValueError::new_err("each block of a write must be (dataset, index, array)"));
        }
        let dataset = self.place_of(&*entry.get_borrowed_item(0)?)?;
        let key = entry.get_borrowed_item(1)?;
        let array = entry.get_borrowed_item(2)?;
        if self.add_as_it_is(dataset, &key, &array).is_none() {
            let prepared = self.prepare.call1((&self.batch.paths[dataset], &*key, &*array))?;
            let (view, boxes): (Py<PyAny>, Vec<Elements>) = prepared.extract()?;
            self.batch.views.push(view);
            self.batch.push_all(dataset, &boxes);
        }
        Ok(())
    }

    fn place_of(&mut self, name: &Bound<'py, PyAny>) -> PyResult<usize> {
        if self.targets.get(self.last).is_some_and(|target| target.name.is(name)) {
            return Ok(self.last);
        }
        self.last = *self.places.entry(name.as_ptr().addr()).or_insert(self.targets.len());
        if self.last == self.targets.len() {
            let (path, dtype): (String, Option<Bound<'py, PyAny>>) = self.find.call1((name,))?.extract()?;
            let extent = self.writer.ask(name.py(), |contents| Extent::of(contents, &path))?;
            let form = extent.zip(dtype.map(ElementType::new).transpose()?);
            self.targets.push(Target { name: name.clone(), form });
            self.batch.paths.push(path);
        }
        Ok(self.last)
    }

    /// Adds an array that fits its box. Returns None for any other entry, and then adds no box.
    fn add_as_it_is(
        &mut self,
        dataset: usize,
        key: &Bound<'py, PyAny>,
        array: &Bound<'py, PyAny>,
    ) -> Option<()> {
        let py = array.py();
        // A subclass may have a mask, units or other ideas of its own, so the type must be the very same.
        let has_type = |wanted: &Bound<'_, PyAny>| array.get_type_ptr().cast() == wanted.as_ptr();
        let is_numpy = has_type(self.numpy_type);
        if !is_numpy {
            self.cupy_type = self.cupy_type.take().or_else(|| cupy_ndarray(py));
            self.cupy_type.as_ref().filter(|cupy_type| has_type(cupy_type))?;
        }
        let (Extent { kind, lengths }, element) =
            self.targets[dataset].form.as_ref().filter(|(_, element)| element.is_of(array))?;
        let layout =
            if is_numpy { Layout::of_numpy(array, element) } else { Layout::of_cupy(array, element) }?;
        let stream = match self.cupy_stream {
            _ if is_numpy => DEFAULT_STREAM,
            Some(stream) => stream,
            None => {
                let found = cupy_stream(array)?;
                if !self.batch.cupy_streams.contains(&found) {
                    self.batch.cupy_streams.push(found);
                }
                *self.cupy_stream.insert(found.1)
            }
        };

        let selected;
        let strides;
        let (offset, shape, strides) = if *kind == Kind::Particles {
            let has_rows = key.is_none() && layout.shape().get(1..)? == lengths.get(1..)?;
            has_rows.then_some((&[0; MOST_AXES][..], layout.shape(), layout.strides()))?
        } else {
            selected =
                Selected::new(key, lengths).filter(|found| found.step().iter().all(|&step| step == 1))?;
            strides = selected.strides_of(&layout)?;
            let first = usize::from(*kind == Kind::Steps);
            let is_writable = first == 0 || selected.starts_with_integer(lengths[0] - 1);
            is_writable.then_some((
                &selected.offset()[first..],
                &selected.shape()[first..],
                &strides[first..],
            ))?
        };
        if layout.elements() == 0 {
            return Some(());
        }
        if is_numpy {
            self.batch.numpy_arrays.push(array.clone().unbind());
        } else {
            let arrays = self.batch.cupy_arrays.get_or_insert_with(|| PyList::empty(py).unbind());
            arrays.bind(py).append(array).ok()?;
            self.batch.cupy_bytes += layout.elements() * element.bytes as u64;
        }
        let placed = Placed { dataset, axes: shape.len(), address: layout.address, stream };
        self.batch.push(placed, offset, shape, strides);
        Some(())
    }
}
