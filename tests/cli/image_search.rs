//! Which images a spec needs, wherever its objects name them.
