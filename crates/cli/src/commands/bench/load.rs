//! The requests that one connection makes, and the checks on their answers.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use emberwire::{Bytes, FileSegment, TransportClient};
use uuid::Uuid;

use super::data::{self, DataFile};
use super::tally::Tally;

#[derive(Clone, Copy, Debug)]
pub(super) enum Load {
    Rpcs { depth: u64 },
    Chunks { size: u64, depth: u64, cold: bool },
    Downloads,
    Uploads,
}

impl Load {
    /// Makes at least one request, and goes on until `deadline`.
    pub(super) async fn run(
        self,
        client: TransportClient,
        file: Arc<DataFile>,
        start: Instant,
        deadline: Instant,
    ) -> anyhow::Result<Tally> {
        let mut driver =
            Driver { client, deadline, untimed: Duration::ZERO, tally: Tally::default() };
        loop {
            match self {
                Self::Rpcs { depth } => driver.rpcs(depth).await?,
                Self::Chunks { size, depth, cold } => {
                    if cold {
                        driver.off_the_clock(|| data::evict(&file.path()?))?;
                    }
                    driver.chunks(&file, size, depth).await?;
                }
                Self::Downloads => driver.download(&file).await?,
                Self::Uploads => driver.upload(&file).await?,
            }
            if Instant::now() >= deadline {
                driver.tally.elapsed = start.elapsed() - driver.untimed;
                return Ok(driver.tally);
            }
        }
    }
}

struct Driver {
    client: TransportClient,
    deadline: Instant,
    untimed: Duration,
    tally: Tally,
}

impl Driver {
    async fn rpcs(&mut self, depth: u64) -> anyhow::Result<()> {
        let body = |index: u64| BODIES[index as usize % BODIES.len()].as_flattened();
        let send = |client: &TransportClient, index| client.send_rpc(body(index));
        self.pipeline(u64::MAX, depth, send, |index, echo| {
            ensure!(echo == body(index), "RPC {index} was not echoed");
            Ok(())
        })
        .await
    }

    async fn chunks(&mut self, file: &DataFile, size: u64, depth: u64) -> anyhow::Result<()> {
        let answer = self.client.send_rpc(format!("open {size} {}", file.name)).await?;
        let (stream, count) = parse_opened(&answer).context("`open` was not understood")?;
        ensure!(count > 0, "{} is empty", file.name);
        let count = u64::from(count.cast_unsigned());
        let mut bytes = 0;
        let fetch = |client: &TransportClient, index| client.fetch_chunk(stream, index as i32);
        self.pipeline(count, depth, fetch, |index, chunk| {
            let len = chunk.len() as u64;
            let shortest = if index + 1 == count { 1 } else { size };
            ensure!((shortest..=size).contains(&len), "chunk {index} has {len} bytes, not {size}");
            bytes += len;
            data::check(index * size, chunk)
        })
        .await?;
        self.tally.bytes += bytes;
        Ok(())
    }

    /// Keeps `depth` requests in flight, until `count` are made or time is up.
    async fn pipeline(
        &mut self,
        mut count: u64,
        depth: u64,
        request: impl Fn(&TransportClient, u64) -> emberwire::Call<Bytes>,
        mut check: impl FnMut(u64, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // At millions of requests a second, reading the clock for each would show in the result.
        let is_timed = |index: u64| depth < 16 || index.is_multiple_of(13);
        let mut calls = VecDeque::new();
        let (mut sent, mut received) = (0, 0);
        loop {
            while sent < count.min(received + depth) {
                calls.push_back((is_timed(sent).then(Instant::now), request(&self.client, sent)));
                sent += 1;
            }
            let Some((sent_at, call)) = calls.pop_front() else {
                self.tally.ops += received;
                return Ok(());
            };
            check(received, &call.await?)?;
            received += 1;
            if let Some(sent_at) = sent_at {
                let now = Instant::now();
                self.tally.record(now - sent_at);
                if now >= self.deadline {
                    count = sent;
                }
            }
        }
    }

    async fn download(&mut self, file: &DataFile) -> anyhow::Result<()> {
        let start = Instant::now();
        let mut body = self.client.stream(&*file.name).await?;
        ensure!(!body.is_empty(), "{} is empty", file.name);
        let mut offset = 0;
        while let Some(piece) = body.next_piece().await? {
            data::check(offset, &piece)?;
            offset += piece.len() as u64;
        }
        ensure!(offset == body.len(), "{offset} of {} bytes arrived", body.len());
        self.transferred(offset, start);
        Ok(())
    }

    /// Each copy is checked and removed at once, so that the disk stays out of the figure.
    async fn upload(&mut self, file: &DataFile) -> anyhow::Result<()> {
        let (path, name) = (file.path()?, format!("bench-{}", Uuid::new_v4()));
        let source = File::open(&path)?;
        let len = source.metadata()?.len();
        ensure!(len > 0, "{} is empty", file.name);
        let start = Instant::now();
        self.client
            .upload_stream(name.clone(), FileSegment::from_file(source, &path, 0, len))
            .await?;
        self.transferred(len, start);
        let copy = file.folder()?.join(name);
        self.off_the_clock(|| {
            let checked = check_copy(&copy, len);
            fs::remove_file(&copy).context("the upload is not in --dir")?;
            checked
        })
    }

    fn transferred(&mut self, bytes: u64, start: Instant) {
        self.tally.record(start.elapsed());
        self.tally.ops += 1;
        self.tally.bytes += bytes;
    }

    fn off_the_clock(&mut self, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let start = Instant::now();
        work()?;
        self.untimed += start.elapsed();
        Ok(())
    }
}

/// Reads `STREAM_ID NUM_CHUNKS`.
fn parse_opened(answer: &[u8]) -> Option<(i64, i32)> {
    let (stream, count) = str::from_utf8(answer).ok()?.split_once(' ')?;
    Some((stream.parse().ok()?, count.parse().ok()?))
}

fn check_copy(path: &Path, len: u64) -> anyhow::Result<()> {
    let copy = File::open(path)?;
    let stored = copy.metadata()?.len();
    ensure!(stored == len, "{stored} of {len} bytes were stored");
    for offset in (0..len).step_by(1_000_003).chain([len - 1]) {
        let mut byte = [0];
        copy.read_exact_at(&mut byte, offset)?;
        data::check(offset, &byte)?;
    }
    Ok(())
}

/// More distinct messages than are ever in flight, so an answer given to the wrong call shows.
static BODIES: [[[u8; 8]; 8]; 2048] = {
    let mut bodies = [[[0; 8]; 8]; 2048];
    let mut index = 0;
    while index < bodies.len() * 8 {
        bodies[index / 8][index % 8] = data::word(index as u64);
        index += 1;
    }
    bodies
};
