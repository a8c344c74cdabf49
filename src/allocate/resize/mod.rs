//! Shares that change size: by hand, on demand, and for someone who needs the room.

pub mod by_hand;
pub mod give_back;
mod limit;
mod resizer;
pub mod sizer;

pub use resizer::{Resized, Wish, resize};
