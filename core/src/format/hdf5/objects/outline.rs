//! Reads a dataset's shape, role and dimension list straight from its header.
//!
//! A job that continues a file needs these of every dataset, and the HDF5 library takes over ten times as long to
//! open one. Only the forms that gpuwrite writes are understood here. Anything else, and any damage, is left to
//! the library.
//!
//! <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html#subsec_fmt3_dataobject_hdr_msg>

use std::collections::HashMap;

use super::scale_attributes::Reference;
use crate::error::Result;
use crate::format::hdf5::commit::header::{self, ATTRIBUTE, ATTRIBUTE_INFO, COMMENT, DATASPACE, LAYOUT};
use crate::format::hdf5::vfd::BackingStore;
use crate::format::hdf5::vfd::heap::{Collection, FIRST_READ_BYTES};
use crate::model::attribute::DIMENSION_LIST;
use crate::model::definition::Role;

/// The address that stands for none.
const NO_ADDRESS: [u8; 8] = [0xff; 8];

/// What a dataset's header says of it.
pub(super) struct Outline {
    pub role: Role,
    pub shape: Vec<u64>,
    pub attribute_names: Vec<Vec<u8>>,
    /// The scales that are attached to each axis. The list is empty if the dataset has no dimension list.
    pub scales: Vec<Vec<Reference>>,
}

/// Reads outlines from a file that has no changes which wait for a commit.
pub(super) struct OutlineReader<'f> {
    file: &'f BackingStore,
    /// The objects in the collections of the global heap that have been read, by address and then by index.
    heap: HashMap<u64, HashMap<u32, Vec<u8>>>,
    /// The first failure to read the file.
    outcome: Result<()>,
}

/// The parts of an attribute's message.
struct AttributeMessage<'m> {
    name: &'m [u8],
    /// Whether the type or the dataspace is stored elsewhere.
    has_shared_parts: bool,
    datatype: &'m [u8],
    dataspace: &'m [u8],
    values: &'m [u8],
}

impl<'m> AttributeMessage<'m> {
    fn parse(body: &'m [u8]) -> Option<Self> {
        let (&[3, flags, ref sizes @ .., _encoding], mut rest) = body.split_first_chunk::<9>()? else {
            return None;
        };
        let mut next = |part: usize| rest.split_off(..u16::from_le_bytes(sizes.as_chunks().0[part]).into());
        let name = until_nul(next(0)?);
        let datatype = next(1)?;
        let dataspace = next(2)?;
        Some(Self { name, has_shared_parts: flags != 0, datatype, dataspace, values: rest })
    }

    /// Returns whether each element is a sequence of references to objects. The upper half of a type's first
    /// byte is its version, which changes nothing in these two types.
    fn holds_lists_of_references(&self) -> bool {
        matches!(self.datatype, [list, 0, 0, 0, 16, 0, 0, 0, item, 0, 0, 0, 8, 0, 0, 0] if list & 15 == 9 && item & 15 == 7)
            && !self.has_shared_parts
    }
}

fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn numbers_in(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

fn shape_in(dataspace: &[u8]) -> Option<Vec<u64>> {
    let [2, axes, _flags, _kind, lengths @ ..] = dataspace else { return None };
    lengths.get(..8 * usize::from(*axes)).map(numbers_in)
}

/// Returns whether a message about an object's attributes says that they have no heap of their own.
fn keeps_attributes_in_header(info: &[u8]) -> bool {
    // The lowest flag says that a count of two bytes comes before the heap's address.
    matches!(info, [0, flags, _, _, heap @ ..] if flags & 1 != 0 && heap.starts_with(&NO_ADDRESS))
}

impl<'f> OutlineReader<'f> {
    pub fn new(file: &'f BackingStore) -> Self {
        Self { file, heap: HashMap::new(), outcome: Ok(()) }
    }

    /// Fails if any read of the file has failed. A disk that fails once must not be trusted with an append.
    pub fn finish(self) -> Result<()> {
        self.outcome
    }

    fn fetch(&mut self, address: u64, bytes: usize) -> Option<Vec<u8>> {
        let read = self.file.disk(false).read(address, bytes);
        read.map_err(|error| self.outcome = self.outcome.clone().and(Err(error))).ok()
    }

    /// Returns the outline of the object at `address`, if that object is a dataset in a form that is understood.
    pub fn read(&mut self, address: u64) -> Option<Outline> {
        let end = self.file.space.end();
        let parts = header::read(|at, bytes| self.fetch(at, bytes), address, end)?;
        let mut role = Role::Fixed;
        let mut shape = None;
        let mut has_layout = false;
        let mut attribute_names = Vec::new();
        let mut scales = Vec::new();
        for message in parts.iter().flat_map(|part| header::messages(part)) {
            match message.kind {
                DATASPACE | ATTRIBUTE if message.is_shared => return None,
                ATTRIBUTE_INFO if !keeps_attributes_in_header(message.body) => return None,
                DATASPACE => shape = Some(shape_in(message.body)?),
                LAYOUT => has_layout = true,
                COMMENT => role = Role::from_comment(&String::from_utf8_lossy(until_nul(message.body))),
                ATTRIBUTE => {
                    let attribute = AttributeMessage::parse(message.body)?;
                    if attribute.name == DIMENSION_LIST.as_bytes() {
                        scales = self.scales_in(&attribute)?;
                    }
                    attribute_names.push(attribute.name.to_vec());
                }
                _ => {}
            }
        }
        Some(Outline { role, shape: shape.filter(|_| has_layout)?, attribute_names, scales })
    }

    fn scales_in(&mut self, list: &AttributeMessage<'_>) -> Option<Vec<Vec<Reference>>> {
        let [axes] = shape_in(list.dataspace).filter(|_| list.holds_lists_of_references())?[..] else {
            return None;
        };
        // An element has the length of its sequence, the address of a collection, and an index in that collection.
        let of_axis = |element: &[u8; 16]| {
            let (count, rest) = element.split_first_chunk()?;
            let (address, index) = rest.split_first_chunk()?;
            let objects = self.collection(u64::from_le_bytes(*address))?;
            let references = objects.get(&u32::from_le_bytes(index.try_into().ok()?))?;
            (references.len() == 8 * u32::from_le_bytes(*count) as usize).then(|| numbers_in(references))
        };
        list.values.as_chunks().0.get(..axes as usize)?.iter().map(of_axis).collect()
    }

    fn collection(&mut self, address: u64) -> Option<&HashMap<u32, Vec<u8>>> {
        if !self.heap.contains_key(&address) {
            let objects = self.load_collection(address)?;
            self.heap.insert(address, objects);
        }
        self.heap.get(&address)
    }

    fn load_collection(&mut self, address: u64) -> Option<HashMap<u32, Vec<u8>>> {
        let start = self.fetch(address, FIRST_READ_BYTES)?;
        let collection = Collection::starting_with(address, &start, size_of::<u64>())?;
        let end = self.file.space.end();
        let read_rest = |at, rest: &mut [u8]| {
            self.fetch(at, rest.len()).map(|bytes| rest.copy_from_slice(&bytes)).ok_or_else(String::new)
        };
        let whole = collection.load(&start, end, read_rest).ok()?;
        let mut objects = HashMap::new();
        collection
            .visit_objects(&whole, |index, bytes| _ = objects.insert(index.into(), bytes.to_vec()))
            .ok()?;
        Some(objects)
    }
}
