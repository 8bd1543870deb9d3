//! What `convert` needs of a format.
