//! The two clients.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use crate::cipher::{Cipher, PIECE};
use crate::{DOWNLOAD, ECHO, READ_BUFFER};

/// Keeps `depth` messages in flight, sending as many as each read brought back.
pub(crate) fn echo(
    address: &str,
    depth: usize,
    warmup: Duration,
    time: Duration,
) -> anyhow::Result<()> {
    let window = depth * MESSAGE;
    let text: Vec<u8> = (0..=u8::MAX).take(PERIOD).cycle().take(PERIOD + window).collect();
    let mut buffer = vec![0; window];
    let mut socket = connect(address, ECHO)?;
    measure(warmup, time, |deadline| {
        let mut tally = Tally::default();
        let (mut sent, mut received) = (0, 0);
        let mut now = Instant::now();
        loop {
            let room = (window - (sent - received)) / MESSAGE * MESSAGE;
            if now < deadline || sent == 0 {
                socket.write_all(&text[sent % PERIOD..][..room])?;
                sent += room;
            } else if received == sent {
                return Ok(Tally { ops: (received / MESSAGE) as u64, ..tally });
            }
            let len = socket.read(&mut buffer)?;
            ensure!(len > 0 && buffer[..len] == text[received % PERIOD..][..len], "a wrong echo");
            received += len;
            let before = std::mem::replace(&mut now, Instant::now());
            if depth == 1 {
                tally.latencies.push(now - before);
            }
        }
    })
}

/// Reads the file, again and again, into one buffer.
pub(crate) fn download(
    address: &str,
    kind: u8,
    file_len: u64,
    warmup: Duration,
    time: Duration,
) -> anyhow::Result<()> {
    // Just past a page boundary, where the allocator would put it, AMD's cores copy slowly.
    let mut storage = vec![0; READ_BUFFER + 4096];
    let start = storage.as_ptr().align_offset(4096);
    let buffer = &mut storage[start..][..READ_BUFFER];
    let mut socket = connect(address, kind)?;
    let cipher = (kind != DOWNLOAD).then(|| Cipher::new(kind)).transpose()?;
    measure(warmup, time, |deadline| {
        let mut tally = Tally::default();
        while tally.ops == 0 || Instant::now() < deadline {
            socket.write_all(&[0])?;
            let mut offset = 0;
            while offset < file_len {
                let len = match &cipher {
                    None => socket.read(buffer)?,
                    Some(cipher) => {
                        let piece = &mut buffer[..cipher.sealed_len()];
                        socket.read_exact(piece)?;
                        cipher.open(piece).map(|()| PIECE)?
                    }
                };
                ensure!(len > 0 && buffer[0] == pattern(offset), "byte {offset} is wrong");
                offset += len as u64;
            }
            tally.ops += 1;
            tally.bytes += offset;
        }
        Ok(tally)
    })
}

#[derive(Default)]
struct Tally {
    ops: u64,
    bytes: u64,
    latencies: Vec<Duration>,
}

fn connect(address: &str, request: u8) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.write_all(&[request])?;
    Ok(socket)
}

fn measure(
    warmup: Duration,
    time: Duration,
    mut run_until: impl FnMut(Instant) -> anyhow::Result<Tally>,
) -> anyhow::Result<()> {
    run_until(Instant::now() + warmup)?;
    step("ready")?;
    let start = Instant::now();
    let Tally { ops, bytes, mut latencies } = run_until(start + time)?;
    let seconds = start.elapsed().as_secs_f64();
    latencies.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| {
        latencies.get(latencies.len() * percent / 100).map(|latency| latency.as_secs_f64() * 1e6)
    });
    step(json!({"seconds": seconds, "ops": ops, "bytes": bytes, "p50_us": p50, "p99_us": p99}))
}

fn step(line: impl std::fmt::Display) -> anyhow::Result<()> {
    println!("{line}");
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

/// A byte of the file that `emberwire bench` writes.
fn pattern(offset: u64) -> u8 {
    let product = (offset / 8).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ (product >> 32)).to_le_bytes()[offset as usize % 8]
}

const MESSAGE: usize = 64;

/// The echoed text repeats after a prime number of bytes, so a lost message shows.
const PERIOD: usize = 251;
