//! The named workloads, and the connections and threads that run one.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, panic, thread};

use anyhow::Context;
use clap::ValueEnum;
use emberwire::{Address, TransportClient, TransportContext};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use super::data::DataFile;
use super::load::Load;
use super::tally::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Workload {
    /// 64 B RPCs, 1,024 in flight
    #[value(name = "rpc_1024")]
    Rpc1024,
    /// 64 B RPCs, 128 in flight
    #[value(name = "rpc_128")]
    Rpc128,
    /// 64 B RPCs, one at a time
    RpcPingpong,
    /// 64 B RPCs, 16 in flight on each of --connections
    RpcConnections,
    /// 4 KiB chunks, 64 in flight
    #[value(name = "chunk_4k")]
    Chunk4k,
    /// 64 KiB chunks, 64 in flight
    #[value(name = "chunk_64k")]
    Chunk64k,
    /// 1 MiB chunks, 16 in flight
    #[value(name = "chunk_1m")]
    Chunk1m,
    /// 64 KiB chunks, 2 in flight on each of --connections
    ChunkConnections,
    /// 64 KiB chunks of a file that is not in the page cache; needs --dir
    ChunkCold,
    /// The whole file, downloaded again and again
    Download,
    /// The whole file, uploaded again and again; needs --dir
    Upload,
    /// rpc_pingpong, while another connection runs download
    RpcBesideBulk,
    /// rpc_pingpong, while another connection runs chunk_cold; needs --dir
    RpcBesideCold,
}

impl Workload {
    pub(super) fn needs_file(self) -> bool {
        !matches!(self.load(), Load::Rpcs { .. }) || self.beside().is_some()
    }

    pub(super) fn needs_folder(self) -> bool {
        self == Self::Upload || self.is_cold()
    }

    pub(super) fn is_cold(self) -> bool {
        matches!(self, Self::ChunkCold | Self::RpcBesideCold)
    }

    fn load(self) -> Load {
        let chunks = |kib: u64, depth| Load::Chunks { size: kib << 10, depth, cold: false };
        match self {
            Self::Rpc1024 => Load::Rpcs { depth: 1024 },
            Self::Rpc128 => Load::Rpcs { depth: 128 },
            Self::RpcConnections => Load::Rpcs { depth: 16 },
            Self::RpcPingpong | Self::RpcBesideBulk | Self::RpcBesideCold => {
                Load::Rpcs { depth: 1 }
            }
            Self::Chunk4k => chunks(4, 64),
            Self::Chunk64k => chunks(64, 64),
            Self::Chunk1m => chunks(1024, 16),
            Self::ChunkConnections => chunks(64, 2),
            Self::ChunkCold => Load::Chunks { size: 64 << 10, depth: 64, cold: true },
            Self::Download => Load::Downloads,
            Self::Upload => Load::Uploads,
        }
    }

    fn beside(self) -> Option<Load> {
        match self {
            Self::RpcBesideBulk => Some(Self::Download.load()),
            Self::RpcBesideCold => Some(Self::ChunkCold.load()),
            _ => None,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A workload whose connections are open.
#[derive(Debug)]
pub(super) struct Run {
    timed: Group,
    beside: Option<Group>,
}

impl Run {
    pub(super) fn connect(
        workload: Workload,
        context: &TransportContext,
        address: &Address,
        connections: usize,
        file: Arc<DataFile>,
    ) -> anyhow::Result<Self> {
        let group = |load, connections| {
            let runtime = Builder::new_current_thread().enable_all().build();
            let runtime = runtime.context("cannot start the runtime")?;
            let factory = context.client_factory();
            let connect = |_| runtime.block_on(factory.unmanaged_client(address));
            let clients = (0..connections).map(connect).collect::<Result<_, _>>()?;
            anyhow::Ok(Group { load, file: file.clone(), clients, runtime })
        };
        let many = matches!(workload, Workload::RpcConnections | Workload::ChunkConnections);
        Ok(Self {
            timed: group(workload.load(), if many { connections } else { 1 })?,
            beside: workload.beside().map(|load| group(load, 1)).transpose()?,
        })
    }

    /// Sends requests for `time`, and then waits for those in flight.
    pub(super) fn drive(&self, time: Duration) -> anyhow::Result<Tally> {
        thread::scope(|scope| {
            let beside = self.beside.as_ref().map(|group| scope.spawn(move || group.drive(time)));
            let mut tally = self.timed.drive(time)?;
            if let Some(thread) = beside {
                let load = thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
                tally.beside = Some(Box::new(load));
            }
            Ok(tally)
        })
    }
}

/// Connections that carry the same load, on one thread.
#[derive(Debug)]
struct Group {
    load: Load,
    file: Arc<DataFile>,
    clients: Vec<TransportClient>,
    runtime: Runtime,
}

impl Group {
    fn drive(&self, time: Duration) -> anyhow::Result<Tally> {
        self.runtime.block_on(async {
            let start = Instant::now();
            let mut tasks = JoinSet::new();
            for client in &self.clients {
                tasks.spawn(self.load.run(client.clone(), self.file.clone(), start, start + time));
            }
            let mut total = Tally::default();
            while let Some(tally) = tasks.join_next().await {
                total.merge(tally??);
            }
            Ok(total)
        })
    }
}
