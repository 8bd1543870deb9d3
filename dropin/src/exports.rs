//! The functions that `shim.c` calls. Each takes the site of the call, and then the arguments of the function of
//! HDF5 that it is named after. The program vouches for those as it does to HDF5.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "these are HDF5's functions")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use gpuwrite_core::Result;

use crate::call::{Call, Transfer};
use crate::configured::{self, Creation};
use crate::hdf5::{DEFAULT, Hid};
use crate::route::{self, FAILED, Onward, config_allows, enter};
use crate::shim::Site;
use crate::{opened, report};

type Text = *const c_char;
type Buffer = *mut c_void;
type Route = fn(Call, &[Transfer], Hid, Onward<'_>) -> c_int;

/// Calls the next definition of the site's function. Its type is taken from the arguments.
macro_rules! onward {
    ($site:expr => $result:ty; $($argument:expr),*) => {
        // SAFETY: the arguments are the program's own for this function, or stand in for them with the same types.
        unsafe { $site.next::<unsafe extern "C" fn($(onward!(@any $argument)),*) -> $result>()($($argument),*) }
    };
    (@any $argument:expr) => { _ };
}

/// Returns the event set of an asynchronous call, or `H5ES_NONE` if the call must be made `at_once`.
fn events_unless(at_once: bool, events: Hid) -> Hid {
    if at_once { DEFAULT } else { events }
}

fn transfer(
    site: &'static Site,
    route: Route,
    transfers: &[Transfer],
    properties: Hid,
    onward: Onward<'_>,
) -> c_int {
    enter(site, |call| route(call, transfers, properties, onward)).unwrap_or_else(|| onward(transfers, false))
}

/// The arrays of a call on several datasets.
struct Many {
    ids: [Vec<Hid>; 4],
    buffers: Vec<Buffer>,
}

impl Many {
    fn of(transfers: &[Transfer]) -> Self {
        let fields: [fn(&Transfer) -> Hid; 4] =
            [|each| each.dataset, |each| each.datatype, |each| each.memory, |each| each.file];
        Self {
            ids: fields.map(|field| transfers.iter().map(field).collect()),
            buffers: transfers.iter().map(|each| each.buffer).collect(),
        }
    }

    /// Returns the transfers, unless there are none or an array is missing.
    ///
    /// # Safety
    /// Each array must be null, or have `count` entries.
    unsafe fn transfers(count: usize, ids: [*const Hid; 4], buffers: *const Buffer) -> Option<Vec<Transfer>> {
        let each = |index: usize| {
            // SAFETY: passed on from the caller.
            let ([dataset, datatype, memory, file], buffer) =
                unsafe { (ids.map(|array| *array.add(index)), *buffers.add(index)) };
            Transfer { dataset, datatype, memory, file, buffer }
        };
        (count > 0 && !buffers.is_null() && !ids.contains(&std::ptr::null()))
            .then(|| (0..count).map(each).collect())
    }
}

/// Defines the four functions that write datasets, or the four that read them.
macro_rules! transfers {
    ($route:path: $one:ident, $one_async:ident, $many:ident, $many_async:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $one(site: &'static Site, dataset: Hid, datatype: Hid, memory: Hid, file: Hid, properties: Hid, buffer: Buffer) -> c_int {
            transfer(site, $route, &[Transfer { dataset, datatype, memory, file, buffer }], properties, &|left, _| {
                onward!(site => c_int; dataset, datatype, left[0].memory, left[0].file, properties, left[0].buffer)
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $one_async(
            site: &'static Site, source: Text, function: Text, line: c_uint,
            dataset: Hid, datatype: Hid, memory: Hid, file: Hid, properties: Hid, buffer: Buffer, events: Hid,
        ) -> c_int {
            transfer(site, $route, &[Transfer { dataset, datatype, memory, file, buffer }], properties, &|left, at_once| {
                let (Transfer { memory, file, buffer, .. }, events) = (left[0], events_unless(at_once, events));
                onward!(site => c_int; source, function, line, dataset, datatype, memory, file, properties, buffer, events)
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $many(
            site: &'static Site, count: usize,
            datasets: *const Hid, datatypes: *const Hid, memories: *const Hid, files: *const Hid, properties: Hid, buffers: *const Buffer,
        ) -> c_int {
            let onward = |count: usize, [a, b, c, d]: [*const Hid; 4], buffers: *const Buffer| {
                onward!(site => c_int; count, a, b, c, d, properties, buffers)
            };
            // SAFETY: the program vouches for its arrays.
            unsafe { many(site, $route, count, [datasets, datatypes, memories, files], properties, buffers, &|count, ids, buffers, _| onward(count, ids, buffers)) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $many_async(
            site: &'static Site, source: Text, function: Text, line: c_uint, count: usize,
            datasets: *const Hid, datatypes: *const Hid, memories: *const Hid, files: *const Hid, properties: Hid, buffers: *const Buffer, events: Hid,
        ) -> c_int {
            let onward = |count: usize, [a, b, c, d]: [*const Hid; 4], buffers: *const Buffer, at_once: bool| {
                let events = events_unless(at_once, events);
                onward!(site => c_int; source, function, line, count, a, b, c, d, properties, buffers, events)
            };
            // SAFETY: the program vouches for its arrays.
            unsafe { many(site, $route, count, [datasets, datatypes, memories, files], properties, buffers, &onward) }
        }
    };
}

type OnwardMany<'o> = &'o dyn Fn(usize, [*const Hid; 4], *const Buffer, bool) -> c_int;

/// # Safety
/// Each array must be null, or have `count` entries.
unsafe fn many(
    site: &'static Site,
    route: Route,
    count: usize,
    ids: [*const Hid; 4],
    properties: Hid,
    buffers: *const Buffer,
    onward: OnwardMany<'_>,
) -> c_int {
    // SAFETY: passed on from the caller.
    let Some(transfers) = (unsafe { Many::transfers(count, ids, buffers) }) else {
        return onward(count, ids, buffers, false);
    };
    transfer(site, route, &transfers, properties, &|left, at_once| {
        let arrays = Many::of(left);
        onward(
            left.len(),
            arrays.ids.each_ref().map(|array| array.as_ptr()),
            arrays.buffers.as_ptr(),
            at_once,
        )
    })
}

transfers!(route::write: gw_H5Dwrite, gw_H5Dwrite_async, gw_H5Dwrite_multi, gw_H5Dwrite_multi_async);
transfers!(route::read: gw_H5Dread, gw_H5Dread_async, gw_H5Dread_multi, gw_H5Dread_multi_async);

fn on_buffer(
    site: &'static Site,
    function: &'static CStr,
    buffer: Buffer,
    size: impl FnOnce(Call) -> Result<u64>,
    onward: impl Fn(Buffer, bool) -> c_int,
) -> c_int {
    enter(site, |call| route::on_buffer(call, function, buffer, || size(call), &onward))
        .unwrap_or_else(|| onward(buffer, false))
}

/// Defines the two functions that write attributes, or the two that read them.
macro_rules! attributes {
    ($name:literal: $plain:ident, $asynchronous:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $plain(site: &'static Site, attribute: Hid, datatype: Hid, buffer: Buffer) -> c_int {
            on_attribute(site, $name, attribute, datatype, buffer, |buffer, _| {
                onward!(site => c_int; attribute, datatype, buffer)
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $asynchronous(
            site: &'static Site, source: Text, function: Text, line: c_uint, attribute: Hid, datatype: Hid, buffer: Buffer, events: Hid,
        ) -> c_int {
            on_attribute(site, $name, attribute, datatype, buffer, |buffer, at_once| {
                let events = events_unless(at_once, events);
                onward!(site => c_int; source, function, line, attribute, datatype, buffer, events)
            })
        }
    };
}

fn on_attribute(
    site: &'static Site,
    function: &'static CStr,
    attribute: Hid,
    datatype: Hid,
    buffer: Buffer,
    onward: impl Fn(Buffer, bool) -> c_int,
) -> c_int {
    let status = on_buffer(site, function, buffer, |call| attribute_bytes(call, attribute, datatype), onward);
    let is_refused = status >= 0
        && function == c"H5Awrite"
        && !config_allows(site, function, |call| configured::attribute_written(call, attribute));
    if is_refused { FAILED } else { status }
}

fn on_chunk(
    site: &'static Site,
    function: &'static CStr,
    dataset: Hid,
    buffer: Buffer,
    size: impl FnOnce(Call) -> Result<u64>,
    onward: impl Fn(Buffer, bool) -> c_int,
) -> c_int {
    match config_allows(site, function, |call| configured::check_direct_chunk(call, dataset)) {
        true => on_buffer(site, function, buffer, size, onward),
        false => FAILED,
    }
}

fn attribute_bytes(call: Call, attribute: Hid, datatype: Hid) -> Result<u64> {
    let count = call.hdf5.selected_count(call.hdf5.space_of_attribute(attribute)?.id)?;
    Ok(count * call.hdf5.type_size(datatype)? as u64)
}

attributes!(c"H5Awrite": gw_H5Awrite, gw_H5Awrite_async);
attributes!(c"H5Aread": gw_H5Aread, gw_H5Aread_async);

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dwrite_chunk(
    site: &'static Site,
    dataset: Hid,
    properties: Hid,
    mask: u32,
    origin: *const u64,
    size: usize,
    buffer: Buffer,
) -> c_int {
    let onward = |buffer: Buffer, _| onward!(site => c_int; dataset, properties, mask, origin, size, buffer);
    on_chunk(site, c"H5Dwrite_chunk", dataset, buffer, |_| Ok(size as u64), onward)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dread_chunk(
    site: &'static Site,
    dataset: Hid,
    properties: Hid,
    origin: *const u64,
    mask: *mut u32,
    buffer: Buffer,
) -> c_int {
    // SAFETY: the program vouches for the origin, and HDF5 refuses a null one.
    let size = |call: Call| Ok(unsafe { call.hdf5.stored_size(dataset, origin) } as u64);
    let onward = |buffer: Buffer, _| onward!(site => c_int; dataset, properties, origin, mask, buffer);
    on_chunk(site, c"H5Dread_chunk", dataset, buffer, size, onward)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dread_chunk1(
    site: &'static Site,
    dataset: Hid,
    properties: Hid,
    origin: *const u64,
    mask: *mut u32,
    buffer: Buffer,
) -> c_int {
    // SAFETY: this is the same function under the name that HDF5 2 gives it.
    unsafe { gw_H5Dread_chunk(site, dataset, properties, origin, mask, buffer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dread_chunk2(
    site: &'static Site,
    dataset: Hid,
    properties: Hid,
    origin: *const u64,
    mask: *mut u32,
    buffer: Buffer,
    size: *mut usize,
) -> c_int {
    // SAFETY: the program passes null, or the buffer's size.
    let given = |_| Ok(unsafe { size.as_ref() }.map_or(0, |&size| size as u64));
    let onward = |buffer: Buffer, _| onward!(site => c_int; dataset, properties, origin, mask, buffer, size);
    on_chunk(site, c"H5Dread_chunk", dataset, buffer, given, onward)
}

/// # Safety
/// `name` must be null, or a C string.
unsafe fn create(
    site: &'static Site,
    parent: Hid,
    name: Text,
    [datatype, space, properties]: [Hid; 3],
    onward: impl Fn(Hid) -> Hid,
) -> Hid {
    if name.is_null() {
        return onward(properties);
    }
    // SAFETY: passed on from the caller.
    let creation = Creation { parent, name: unsafe { CStr::from_ptr(name) }, datatype, space, properties };
    enter(site, |call| route::create(call, &creation, &onward)).unwrap_or_else(|| onward(properties))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dcreate1(
    site: &'static Site,
    parent: Hid,
    name: Text,
    datatype: Hid,
    space: Hid,
    properties: Hid,
) -> Hid {
    let onward = |properties: Hid| onward!(site => Hid; parent, name, datatype, space, properties);
    // SAFETY: the program vouches for the name.
    unsafe { create(site, parent, name, [datatype, space, properties], onward) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dcreate2(
    site: &'static Site,
    parent: Hid,
    name: Text,
    datatype: Hid,
    space: Hid,
    links: Hid,
    properties: Hid,
    access: Hid,
) -> Hid {
    let onward =
        |properties: Hid| onward!(site => Hid; parent, name, datatype, space, links, properties, access);
    // SAFETY: the program vouches for the name.
    unsafe { create(site, parent, name, [datatype, space, properties], onward) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Dcreate_async(
    site: &'static Site,
    source: Text,
    function: Text,
    line: c_uint,
    parent: Hid,
    name: Text,
    datatype: Hid,
    space: Hid,
    links: Hid,
    properties: Hid,
    access: Hid,
    events: Hid,
) -> Hid {
    let onward = |properties: Hid| onward!(site => Hid; source, function, line, parent, name, datatype, space, links, properties, access, events);
    // SAFETY: the program vouches for the name.
    unsafe { create(site, parent, name, [datatype, space, properties], onward) }
}

/// Defines functions that open datasets, or that create them without a name.
macro_rules! openings {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(site: &'static Site, $($argument: $type),*) -> Hid {
            let id = onward!(site => Hid; $($argument),*);
            if opened::may_read_together() {
                enter(site, |call| opened::note(call, id));
            }
            id
        }
    )*};
}

openings! {
    gw_H5Dopen1(parent: Hid, name: Text);
    gw_H5Dopen2(parent: Hid, name: Text, access: Hid);
    gw_H5Oopen(parent: Hid, name: Text, access: Hid);
    gw_H5Dopen_async(source: Text, function: Text, line: c_uint, parent: Hid, name: Text, access: Hid, events: Hid);
    gw_H5Dcreate_anon(parent: Hid, datatype: Hid, space: Hid, properties: Hid, access: Hid);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5Pset_all_coll_metadata_ops(
    site: &'static Site,
    properties: Hid,
    is_on: c_uint,
) -> c_int {
    // Where HDF5's boolean is one byte, the rest of the register may hold anything.
    if is_on & 0xff != 0 {
        opened::expect_reads_together();
    }
    onward!(site => c_int; properties, is_on)
}

/// Defines functions that may close datasets, so that the log can give their totals and nothing is kept of them.
macro_rules! closings {
    ($($name:ident: $ids:expr),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(site: &'static Site, id: Hid) -> c_int {
            let status = onward!(site => c_int; id);
            if status >= 0 && (report::is_wanted() || opened::may_read_together()) && let Some(call) = Call::at(site) {
                report::closed(call.hdf5, $ids(id));
                opened::forget(call, $ids(id), |id| !call.hdf5.is_valid(id));
            }
            status
        }
    )*};
}

closings!(gw_H5Oclose: |id| id..=id, gw_H5Dclose: |id| id..=id, gw_H5Idec_ref: |id| id..=id, gw_H5Fclose: |_| 0..=Hid::MAX);

#[unsafe(no_mangle)]
unsafe extern "C" fn gw_H5close(site: &'static Site) -> c_int {
    if let Some(call) = Call::at(site) {
        call.hdf5.note_closing();
        opened::forget(call, 0..=Hid::MAX, |_| true);
        report::all_closed(call.hdf5);
    }
    onward!(site => c_int;)
}
