//! A spec folder's life: init, fetch, build, renew and rotate.

pub mod fetch;
