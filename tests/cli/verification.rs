//! No check passes without having checked.
