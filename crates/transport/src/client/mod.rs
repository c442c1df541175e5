//! Sending requests.

mod call;
mod handle;
mod owner;
mod upload;

pub use call::Call;
pub use handle::TransportClient;
pub use upload::Upload;
