//! Logs go to standard error, filtered by `RUST_LOG`.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

pub(crate) fn init() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(colour && io::stderr().is_terminal())
        // Reporting a failed write to standard error on standard error would panic.
        .log_internal_errors(false)
        .init();
}
