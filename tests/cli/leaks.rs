//! No command lets a secret reach git, a message or a leftover file.
