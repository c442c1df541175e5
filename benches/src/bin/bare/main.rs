//! What loopback TCP allows with no protocol at all: blocking sockets, a thread on each side.
//!
//! ```text
//! bare serve FILE [UNSENT_BYTES]
//! bare echo ADDRESS IN_FLIGHT WARMUP_SECONDS SECONDS
//! bare (download | ctr | gcm) ADDRESS FILE_BYTES WARMUP_SECONDS SECONDS
//! ```
//!
//! A client speaks to the harness as `emberwire bench --json --step` does.

mod cipher;
mod client;
mod server;

use std::env;
use std::time::Duration;

use anyhow::bail;

fn main() -> anyhow::Result<()> {
    let words: Vec<_> = env::args().skip(1).collect();
    let seconds = |text: &str| anyhow::Ok(Duration::try_from_secs_f64(text.parse()?)?);
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", file] => server::run(file, None),
        ["serve", file, unsent] => server::run(file, Some(unsent.parse()?)),
        ["echo", address, depth, warmup, time] => {
            client::echo(address, depth.parse()?, seconds(warmup)?, seconds(time)?)
        }
        [name @ ("download" | "ctr" | "gcm"), address, len, warmup, time] => {
            let kind = name.as_bytes()[0];
            client::download(address, kind, len.parse()?, seconds(warmup)?, seconds(time)?)
        }
        _ => bail!("this program is run by `cargo xtask bench --compare`"),
    }
}

/// A connection's first byte, to have everything after it sent back.
const ECHO: u8 = b'e';

/// A connection's first byte, to have the file sent once for each further byte.
const DOWNLOAD: u8 = b'd';

/// Likewise, but encrypted.
const CTR: u8 = b'c';
const GCM: u8 = b'g';

const READ_BUFFER: usize = 256 << 10;
