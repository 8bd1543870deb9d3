//! The synthetic field.
