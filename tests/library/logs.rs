//! Collects what the library logs.

use std::cell::RefCell;

thread_local!(static MESSAGES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

struct Collector;

impl log::Log for Collector {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        MESSAGES.with_borrow_mut(|messages| {
            messages.iter_mut().for_each(|all| all.push(record.args().to_string()))
        });
    }

    fn flush(&self) {}
}

/// Returns the result of `work`, and the messages that this thread logged meanwhile.
pub fn of<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    let _ = log::set_logger(&Collector);
    log::set_max_level(log::LevelFilter::Trace);
    MESSAGES.set(Some(Vec::new()));
    (work(), MESSAGES.take().unwrap_or_default())
}
