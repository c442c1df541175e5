use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use emberwire_transport::{ConfError, SparkConf};

/// The settings of a [`BlockClient`](crate::BlockClient) or a
/// [`BlockFetcher`](crate::BlockFetcher).
///
/// The number of retries and the pause between them are those of its context's
/// [`TransportConf`](emberwire_transport::TransportConf).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientConf {
    /// Whether single shuffle blocks are asked for with `OpenBlocks`, as before Spark 3.
    /// `spark.shuffle.useOldFetchProtocol`; false.
    pub use_old_fetch_protocol: bool,
    /// Whether a fetch is retried after its handshake timed out.
    /// `spark.shuffle.sasl.enableRetries`; false.
    pub retry_handshake_timeouts: bool,
    /// How many blocks one fetch, or one fetcher, asks one service for ahead of its consumer.
    /// `spark.reducer.maxBlocksInFlightPerAddress`; 256.
    pub max_blocks_in_flight: usize,
    /// How many bytes it asks for ahead, of all services together. A fetcher is told the sizes. A
    /// fetch judges by the largest block so far, and is always allowed one block.
    /// `spark.reducer.maxSizeInFlight`; 48 MiB.
    pub max_bytes_in_flight: u64,
    /// How many requests a fetcher has open, at all services together.
    /// `spark.reducer.maxReqsInFlight`; 1,024.
    pub max_requests_in_flight: usize,
    /// A fetcher writes a block to disk if it is larger than this, or than `max_bytes_in_flight`.
    /// `spark.network.maxRemoteBlockSizeFetchToMem`; 200 MiB.
    pub max_block_in_memory: u64,
    /// Where it writes them. The system's temporary directory.
    pub spill_dir: PathBuf,
    /// How often a registration is tried. `spark.shuffle.registration.maxAttempts`; 3.
    pub registration_attempts: u32,
    /// How long each try waits for the answer. `spark.shuffle.registration.timeout`; 5 s.
    pub registration_timeout: Duration,
}

impl Default for ClientConf {
    fn default() -> Self {
        Self {
            use_old_fetch_protocol: false,
            retry_handshake_timeouts: false,
            max_blocks_in_flight: 256,
            max_bytes_in_flight: 48 << 20,
            max_requests_in_flight: 1024,
            max_block_in_memory: 200 << 20,
            spill_dir: std::env::temp_dir(),
            registration_attempts: 3,
            registration_timeout: Duration::from_secs(5),
        }
    }
}

impl ClientConf {
    /// Reads Spark's keys.
    ///
    /// # Errors
    ///
    /// If a value does not parse.
    pub fn from_spark(spark: &SparkConf) -> Result<Self, ConfError> {
        let d = Self::default();
        let flag = |key, default| Ok(spark.boolean(key)?.unwrap_or(default));
        Ok(Self {
            use_old_fetch_protocol: flag(
                "spark.shuffle.useOldFetchProtocol",
                d.use_old_fetch_protocol,
            )?,
            retry_handshake_timeouts: flag(
                "spark.shuffle.sasl.enableRetries",
                d.retry_handshake_timeouts,
            )?,
            max_blocks_in_flight: (spark.integer("spark.reducer.maxBlocksInFlightPerAddress")?)
                .map_or(d.max_blocks_in_flight, NonZeroUsize::get),
            max_bytes_in_flight: mebibytes(spark, "spark.reducer.maxSizeInFlight")?
                .unwrap_or(d.max_bytes_in_flight),
            max_requests_in_flight: (spark.integer("spark.reducer.maxReqsInFlight")?)
                .map_or(d.max_requests_in_flight, NonZeroUsize::get),
            max_block_in_memory: (spark.size("spark.network.maxRemoteBlockSizeFetchToMem")?)
                .unwrap_or(d.max_block_in_memory),
            spill_dir: d.spill_dir,
            registration_attempts: (spark.integer("spark.shuffle.registration.maxAttempts")?)
                .map_or(d.registration_attempts, NonZeroU32::get),
            registration_timeout: milliseconds(spark, "spark.shuffle.registration.timeout")?
                .unwrap_or(d.registration_timeout),
        })
    }
}

/// A size whose unit, if it has none, is MiB.
fn mebibytes(spark: &SparkConf, key: &str) -> Result<Option<u64>, ConfError> {
    match spark.integer::<u32>(key) {
        Ok(count) => Ok(count.map(|count| u64::from(count) << 20)),
        Err(_) => spark.size(key),
    }
}

/// A duration that keeps its milliseconds, which are also its unit if it has none.
fn milliseconds(spark: &SparkConf, key: &str) -> Result<Option<Duration>, ConfError> {
    let text = spark.get(key).unwrap_or_default().to_ascii_lowercase();
    match text.strip_suffix("ms").unwrap_or(&text).parse() {
        Ok(count) => Ok(Some(Duration::from_millis(count))),
        Err(_) => spark.duration(key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_numbers_have_the_units_that_spark_gives_them() {
        for (size, timeout) in [("2", "2000"), ("2048k", "2000MS"), ("2m", "2s")] {
            let settings = [
                ("spark.reducer.maxSizeInFlight", size),
                ("spark.shuffle.registration.timeout", timeout),
            ];
            let conf = ClientConf::from_spark(&settings.into_iter().collect()).unwrap();
            assert_eq!(
                (conf.max_bytes_in_flight, conf.registration_timeout.as_secs()),
                (2 << 20, 2)
            );
        }
    }
}
