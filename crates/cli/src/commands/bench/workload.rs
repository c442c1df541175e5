//! The named workloads.

use std::fmt;

use clap::ValueEnum;

use super::load::Load;
use super::reducer::Layout;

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
    /// A 2 KiB block from each of 500 map files; needs --dir
    #[value(name = "blocks_2k")]
    Blocks2k,
    /// A 32 KiB block from each of 500 map files; needs --dir
    #[value(name = "blocks_32k")]
    Blocks32k,
    /// blocks_32k, from files that are not in the page cache; needs --dir
    BlocksCold,
    /// blocks_2k, over ten executors with 500 map files each; needs --dir
    BlocksMany,
}

/// What a workload asks of which kind of server.
pub(super) enum Work {
    Files(Load),
    Shuffle(Layout),
}

impl Workload {
    pub(super) fn is_shuffle(self) -> bool {
        matches!(self.work(), Work::Shuffle(_))
    }

    pub(super) fn needs_file(self) -> bool {
        !matches!(self.work(), Work::Files(Load::Rpcs { .. }) | Work::Shuffle(_))
            || self.beside().is_some()
    }

    pub(super) fn needs_folder(self) -> bool {
        self == Self::Upload || self.reads_cold_file() || self.is_shuffle()
    }

    pub(super) fn reads_cold_file(self) -> bool {
        matches!(self, Self::ChunkCold | Self::RpcBesideCold)
    }

    pub(super) fn work(self) -> Work {
        let rpcs = |depth| Work::Files(Load::Rpcs { depth });
        let chunks =
            |kib: u64, depth| Work::Files(Load::Chunks { size: kib << 10, depth, cold: false });
        let small = Layout { executors: 1, partitions: 16, block_kib: 2, cold: false };
        let large = Layout { partitions: 8, block_kib: 32, ..small };
        match self {
            Self::Rpc1024 => rpcs(1024),
            Self::Rpc128 => rpcs(128),
            Self::RpcConnections => rpcs(16),
            Self::RpcPingpong | Self::RpcBesideBulk | Self::RpcBesideCold => rpcs(1),
            Self::Chunk4k => chunks(4, 64),
            Self::Chunk64k => chunks(64, 64),
            Self::Chunk1m => chunks(1024, 16),
            Self::ChunkConnections => chunks(64, 2),
            Self::ChunkCold => Work::Files(COLD_CHUNKS),
            Self::Download => Work::Files(Load::Downloads),
            Self::Upload => Work::Files(Load::Uploads),
            Self::Blocks2k => Work::Shuffle(small),
            Self::Blocks32k => Work::Shuffle(large),
            Self::BlocksCold => Work::Shuffle(Layout { cold: true, ..large }),
            Self::BlocksMany => Work::Shuffle(Layout { executors: 10, ..small }),
        }
    }

    pub(super) fn beside(self) -> Option<Load> {
        match self {
            Self::RpcBesideBulk => Some(Load::Downloads),
            Self::RpcBesideCold => Some(COLD_CHUNKS),
            _ => None,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

const COLD_CHUNKS: Load = Load::Chunks { size: 64 << 10, depth: 64, cold: true };
