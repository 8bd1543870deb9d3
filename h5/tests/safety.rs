//! The checks that make the crate's API safe, and the walker's orders.

use std::ffi::CStr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use h5::{
    Access, BlockKind, Creating, Dataset, Dataspace, Datatype, Driver, Encoding, File, Hyperslab, Number,
    Order, Properties, Target, Values,
};

/// A file in a vector. Reading beyond the vector's end panics.
#[derive(Clone, Default)]
struct Memory {
    bytes: Arc<Mutex<Vec<u8>>>,
    end: u64,
}

impl Driver for Memory {
    const NAME: &CStr = c"memory";
    const NUMBER: i32 = 500;

    fn end_of_addresses(&self) -> u64 {
        self.end
    }

    fn set_end_of_addresses(&mut self, address: u64) {
        self.end = address;
    }

    fn length(&self) -> h5::Result<u64> {
        Ok(self.bytes.lock().unwrap().len() as u64)
    }

    fn read(&mut self, _: BlockKind, address: u64, buffer: &mut [u8]) -> h5::Result<()> {
        let bytes = self.bytes.lock().unwrap().clone();
        buffer.copy_from_slice(&bytes[address as usize..][..buffer.len()]);
        Ok(())
    }

    fn allocate(&mut self, _: BlockKind, size: u64) -> h5::Result<u64> {
        self.end += size;
        self.bytes.lock().unwrap().resize(self.end as usize, 0);
        Ok(self.end - size)
    }

    fn write(&mut self, _: BlockKind, address: u64, bytes: &[u8]) -> h5::Result<()> {
        self.bytes.lock().unwrap()[address as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

fn create(memory: &Memory) -> h5::Result<File> {
    let mut properties = Properties::ordered(Creating::File, 8)?;
    properties.set_no_free_space()?;
    File::create(memory.clone(), &properties)
}

fn chunked(file: &File) -> h5::Result<Dataset> {
    let mut properties = Properties::new(Creating::Dataset)?;
    properties.set_chunk(&[2])?;
    file.create_dataset("x", Encoding::Utf8, &u8::datatype()?, &Dataspace::new(&[6])?, &properties)
}

fn group(file: &File, path: &str) -> h5::Result<h5::Object> {
    file.create_group(path, Encoding::Utf8, &Properties::ordered(Creating::Group, 8)?)
}

fn walked(file: &File, order: Order) -> Vec<String> {
    let describe = |visit: h5::Visit| match &visit.target {
        Target::Object(_) => visit.name(),
        Target::Again(_, first) => format!("{} = {}", visit.name(), first.escape_ascii()),
        Target::Soft(to) => format!("{} -> {}", visit.name(), to.escape_ascii()),
        Target::External { file, object } => {
            format!("{} -> {}:{}", visit.name(), file.escape_ascii(), object.escape_ascii())
        }
        _ => format!("{} is damaged", visit.name()),
    };
    file.walk(order).map(describe).collect()
}

#[test]
fn values_that_do_not_fit_are_refused() -> h5::Result<()> {
    let file = File::in_memory()?;
    let dataset = chunked(&file)?;
    let three = Values::from_bytes(&u8::datatype()?, &[1, 2, 3])?;
    assert!(dataset.write(&three, None).is_err());
    assert!(dataset.write(&three, Some(&Hyperslab::block(&[0, 0], &[1, 3]))).is_err());
    assert!(Values::from_bytes(&f32::datatype()?, &[0; 3]).is_err());
    assert!(Values::from_bytes(&Datatype::string()?, &[1; 8]).is_err());
    dataset.write(&three, Some(&Hyperslab::block(&[2], &[3])))?;
    assert_eq!(dataset.read_numbers::<f64>(None)?, [0.0, 0.0, 1.0, 2.0, 3.0, 0.0]);
    Ok(())
}

#[test]
fn references_within_sequences_are_redirected() -> h5::Result<()> {
    let input = File::in_memory()?;
    let output = File::in_memory()?;
    group(&output, "padding")?;
    let old = group(&input, "a")?.info()?.identity.address.to_ne_bytes();
    let new = group(&output, "a")?.info()?.identity.address.to_ne_bytes();
    assert_ne!(old, new);
    let mut values = Values::from_sequences(&Datatype::object_reference()?, &[&old[..], &[], &old])?;
    let outcomes =
        values.visit_references(|reference| output.redirect(reference, &input, "a").map(|()| true))?;
    assert_eq!(outcomes, [true; 3]);
    values.retain(&[false, true, true])?;
    assert_eq!(values.sequences()?, [&[], &new[..]]);
    Ok(())
}

#[test]
fn a_chunk_is_indexed_without_its_bytes_only_on_our_drivers() -> h5::Result<()> {
    assert!(chunked(&File::in_memory()?)?.allocate_chunk(&[2], 2).is_err());
    let dataset = chunked(&create(&Memory::default())?)?;
    let address = dataset.allocate_chunk(&[2], 2)?;
    let index = dataset.chunk_index()?;
    assert_eq!(index.look_up(&[2])?, Some(h5::Chunk { address, size: 2, mask: 0 }));
    assert_eq!(index.look_up(&[4])?, None);
    assert_eq!(index.origins()?, [[2]]);
    Ok(())
}

#[test]
fn a_callback_can_neither_unwind_nor_call_hdf5() -> h5::Result<()> {
    let memory = Memory::default();
    let dataset = chunked(&create(&memory)?)?;
    dataset.allocate_chunk(&[0], 2)?;
    let index = dataset.chunk_index()?;
    assert_eq!(index.visit(|_, _| panic!("in a visitor")), Err("a callback has panicked".into()));
    assert_eq!(index.visit(|_, _| dataset.set_shape(&[0]).is_err()), Ok(true));
    drop(dataset);
    memory.bytes.lock().unwrap().truncate(50);
    let opened = File::open(memory, Path::new("short"), Access::Read);
    assert_eq!(opened.err(), Some("a callback has panicked".into()));
    Ok(())
}

#[test]
fn the_walker_enters_each_group_once_and_goes_on_past_damage() -> h5::Result<()> {
    let memory = Memory::default();
    let file = create(&memory)?;
    group(&file, "b")?;
    let address = group(&file, "a")?.info()?.identity.address as usize;
    file.link_hard("a/b", Encoding::Utf8, b"/b")?;
    file.link_soft("b/soft", Encoding::Utf8, b"/a")?;
    file.link_external("c", Encoding::Utf8, b"other.h5", b"/x")?;
    let external = "c -> other.h5:/x";
    assert_eq!(walked(&file, Order::ByName), ["", "a", "a/b", "a/b/soft -> /a", "b = /a/b", external]);
    assert_eq!(walked(&file, Order::AsCreated), ["", "b", "a", external, "b/soft -> /a", "a/b = /b"]);
    file.close()?;
    memory.bytes.lock().unwrap()[address] ^= 1;
    let file = File::open(memory, Path::new("damaged"), Access::Read)?;
    assert_eq!(walked(&file, Order::ByName), ["", "a is damaged", "b", "b/soft -> /a", external]);
    Ok(())
}
