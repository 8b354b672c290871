//! Where a size goes once it is decided: which replicas to remove, and which target takes how many.

mod removal;
mod spread;
mod weights;

pub use removal::{Candidate, idlest};
pub use spread::{Patience, Pool, Spread};
pub use weights::{ready_units, weigh};

/// Keeps 3 x 0.1 from rounding up to 4 tenths.
fn round_up(count: f64) -> u32 {
    (count - 1e-9).ceil() as u32
}
