//! What follows from a statement and a card, with no server: what it can reach, how many rows, and by which index.

mod by_value;
mod definition;
pub mod extent;
mod fan_out;
pub mod footprint;
pub mod grain;
pub mod graph;
pub mod index;
pub mod inner;
pub mod lineage;
mod linear;
pub mod listed_values;
pub mod measures;
pub mod solve;
pub mod truth;
