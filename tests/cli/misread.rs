//! Input that is easy to misread.
