//! No command loses what the user cannot make again.
