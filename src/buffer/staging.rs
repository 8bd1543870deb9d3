//! The memory into which the tools load boxes.
