//! The live view.

mod browser;
mod draw;

pub use self::browser::{Browser, Reaction};
pub use self::draw::draw;
