//! Serving chunks and downloads.

mod combined;
mod manager;
mod one_for_one;

pub use combined::CombinedStreamManager;
pub use manager::StreamManager;
pub use one_for_one::OneForOneStreamManager;
