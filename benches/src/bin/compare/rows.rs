//! What is measured, and what is expected of it.

use crate::setup::Setup;
use crate::targets::Target::{self, Latency, LatencyOfLimit, OfLimit, ServerCpu, Throughput};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    /// Its name in `emberwire bench`.
    pub(crate) workload: &'static str,
    pub(crate) connections: u16,
    pub(crate) setup: Setup,
    pub(crate) unit: Unit,
    pub(crate) headline: Headline,
    /// The same work without Spark's protocol.
    pub(crate) limit: Option<Limit>,
    pub(crate) targets: &'static [Target],
}

/// The figure that a row is judged by.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Headline {
    Throughput,
    P50,
    P99,
}

/// What throughput and CPU time are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Operations,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    /// Echoes, this many in flight. tonic runs these too.
    Echo(u16),
    Download,
}

/// In the order in which they run. Rows of one setup are neighbours, and share their servers.
pub(crate) const ALL: &[Row] = &[
    rpc("rpc_1024", "64 B RPCs, 1,024 in flight")
        .limit(Limit::Echo(1024))
        .targets(&[Throughput(15.0)]),
    rpc("rpc_128", "64 B RPCs, 128 in flight").limit(Limit::Echo(128)).targets(&[Throughput(6.0)]),
    rpc("rpc_pingpong", "64 B round trip, p50")
        .by(Headline::P50)
        .limit(Limit::Echo(1))
        .targets(&[Latency(1.1), LatencyOfLimit(1.15)]),
    bulk("chunk_4k", "4 KiB chunks").targets(&[Throughput(4.0)]),
    bulk("chunk_64k", "64 KiB chunks").targets(&[Throughput(1.3)]),
    bulk("chunk_1m", "1 MiB chunks").limit(Limit::Download).targets(LARGE),
    bulk("download", "Download").limit(Limit::Download).targets(LARGE),
    bulk("upload", "Upload to a file").targets(&[Throughput(1.2)]),
    bulk("chunk_cold", "64 KiB chunks, cold file"),
    rpc("rpc_beside_bulk", "Round trip beside a download, p99").by(Headline::P99),
    rpc("rpc_beside_cold", "Round trip beside cold reads, p99").by(Headline::P99),
    rpc("rpc_c1", "RPCs, 1 connection").over("rpc_connections", 1),
    bulk("chunk_c1", "Chunks, 1 connection").over("chunk_connections", 1),
    rpc("rpc_c10", "RPCs, 10 connections").over("rpc_connections", 10),
    bulk("chunk_c10", "Chunks, 10 connections").over("chunk_connections", 10),
    rpc("rpc_c100", "RPCs, 100 connections").over("rpc_connections", 100),
    bulk("chunk_c100", "Chunks, 100 connections").over("chunk_connections", 100),
    rpc("rpc_c1000", "RPCs, 1,000 connections").over("rpc_connections", 1000),
    bulk("chunk_c1000", "Chunks, 1,000 connections").over("chunk_connections", 1000),
    encrypted("download_ctr", "Download, AES-CTR", Setup::Ctr).targets(CIPHER),
    encrypted("download_gcm", "Download, AES-GCM", Setup::Gcm).targets(CIPHER),
    encrypted("download_tls", "Download, TLS", Setup::Tls),
    blocks("blocks_2k", "Shuffle blocks, 2 KiB").targets(&[Throughput(6.0)]),
    blocks("blocks_32k", "Shuffle blocks, 32 KiB").targets(&[Throughput(3.0)]),
    blocks("blocks_cold", "Shuffle blocks, 32 KiB, cold files"),
    blocks("blocks_many", "Shuffle blocks, 2 KiB, 10 executors"),
];

const LARGE: &[Target] = &[Throughput(1.1), OfLimit(0.9)];
const CIPHER: &[Target] = &[Throughput(2.0), ServerCpu(0.5)];

const fn rpc(name: &'static str, title: &'static str) -> Row {
    Row {
        name,
        title,
        workload: name,
        connections: 1,
        setup: Setup::Plain,
        unit: Unit::Operations,
        headline: Headline::Throughput,
        limit: None,
        targets: &[],
    }
}

const fn bulk(name: &'static str, title: &'static str) -> Row {
    Row { unit: Unit::Bytes, ..rpc(name, title) }
}

const fn encrypted(name: &'static str, title: &'static str, setup: Setup) -> Row {
    Row { workload: "download", setup, ..bulk(name, title) }
}

const fn blocks(name: &'static str, title: &'static str) -> Row {
    Row { setup: Setup::Shuffle, ..rpc(name, title) }
}

impl Row {
    const fn by(self, headline: Headline) -> Self {
        Self { headline, ..self }
    }

    const fn limit(self, limit: Limit) -> Self {
        Self { limit: Some(limit), ..self }
    }

    const fn targets(self, targets: &'static [Target]) -> Self {
        Self { targets, ..self }
    }

    const fn over(self, workload: &'static str, connections: u16) -> Self {
        Self { workload, connections, ..self }
    }
}
