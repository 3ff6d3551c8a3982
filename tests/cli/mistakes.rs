//! Mistakes of the kinds that users have reported, by each route that they can take.
