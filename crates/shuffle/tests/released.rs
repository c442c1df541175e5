//! A program written against release 0.1.0, which uses every item that has since moved to
//! `emberwire-blocks`, by its old path. `cargo xtask semver` also runs it on that release, so it
//! may use nothing newer.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::fs;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::time::Duration;

use emberwire_shuffle::{
    BlockClient, BlockId, ChecksumAlgorithm, ClientConf, ClientError, Diagnosis,
    ExecutorShuffleInfo, Fetch, ParseBlockIdError, ServiceConf, ShuffleService,
};
use emberwire_transport::{Bytes, NoOpRpcHandler, SparkConf, TransportConf, TransportContext};

#[test]
fn the_types_keep_their_traits() {
    fn shared<T: Debug + Send + Sync + Unpin + 'static>() {}
    fn value<T: Clone + Debug + Eq + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    fn key<T: Copy + Hash>() {}
    fn error<T: Error>() {}
    fn id<T: Ord + Display>() {}
    fn from_transport<T: From<emberwire_transport::Error>>() {}

    let _ = (shared::<BlockClient>, shared::<Fetch>, shared::<ClientError>);
    let _ = (value::<BlockId>, value::<ChecksumAlgorithm>, value::<Diagnosis>);
    let _ = (value::<ClientConf>, value::<ExecutorShuffleInfo>, value::<ParseBlockIdError>);
    let _ = (key::<BlockId>, key::<ChecksumAlgorithm>, key::<Diagnosis>, id::<BlockId>);
    let _ = (error::<ClientError>, error::<ParseBlockIdError>, from_transport::<ClientError>);

    use ChecksumAlgorithm::{Adler32, Crc32, Crc32c};
    use Diagnosis::*;
    let codes = [DiskIssue, NetworkIssue, UnknownIssue, ChecksumVerifyPass];
    assert_eq!(codes.map(|diagnosis| diagnosis as i8), [0, 1, 2, 3]);
    assert_eq!(UnsupportedChecksumAlgorithm as i8, 4);
    assert_eq!(
        [Adler32, Crc32, Crc32c].map(ChecksumAlgorithm::name),
        ["ADLER32", "CRC32", "CRC32C"]
    );
    assert_eq!(ChecksumAlgorithm::from_name("ADLER32"), Some(ChecksumAlgorithm::default()));
    let _: ParseBlockIdError = "broadcast_0".parse::<BlockId>().unwrap_err();
}

#[test]
fn the_settings_keep_their_fields_and_defaults() {
    let conf = ClientConf::from_spark(&SparkConf::new()).unwrap();
    assert_eq!(conf, ClientConf::default());
    assert_eq!((conf.use_old_fetch_protocol, conf.retry_handshake_timeouts), (false, false));
    assert_eq!((conf.max_blocks_in_flight, conf.max_bytes_in_flight), (256usize, 48u64 << 20));
    assert_eq!(conf.registration_attempts, 3u32);
    assert_eq!(conf.registration_timeout, Duration::from_secs(5));

    let ExecutorShuffleInfo { local_dirs, sub_dirs_per_local_dir, shuffle_manager, .. } =
        ExecutorShuffleInfo::new(["/d0"]);
    assert_eq!((local_dirs, sub_dirs_per_local_dir), (vec!["/d0".to_owned()], 64i32));
    assert!(shuffle_manager.ends_with("SortShuffleManager"));
}

#[cfg(feature = "internals")]
#[test]
fn the_index_is_open_to_fuzzers() {
    use emberwire_shuffle::index::{ENTRY_LEN, IndexError, byte_range, positions};

    assert_eq!((positions(3 * ENTRY_LEN, 1..2), byte_range(1, 2)), (Ok([8, 16]), Ok(1..2)));
    assert_eq!(positions(7, 0..1), Err(IndexError::Size(7)));
    assert_eq!(positions(8, 0..1), Err(IndexError::OutOfRange { partitions: 0..1, count: 0 }));
    assert_eq!(byte_range(-1, 0), Err(IndexError::Offsets(-1..0)));
}

/// It is spawned, because the client's futures must stay `Send`.
#[tokio::test]
async fn the_client_does_all_that_it_did() {
    tokio::spawn(use_the_client()).await.unwrap().unwrap();
}

async fn use_the_client() -> Result<(), Box<dyn Error + Send + Sync>> {
    let (root, conf) = (tempfile::tempdir()?, TransportConf::default());
    let mut service = ShuffleService::open(ServiceConf::new([root.path()]), &conf).await?;
    let server = TransportContext::new(conf.clone(), service.handler()).bind("127.0.0.1:0").await?;
    let address = server.local_addr();
    service.adopt(server);

    let info = ExecutorShuffleInfo::new([format!("{}/executor", root.path().display())]);
    let sum: u32 = ChecksumAlgorithm::Crc32.checksum(&b"rows"[..])?;
    for (name, content) in [
        ("shuffle_0_7_0.data", b"rows".to_vec()),
        ("shuffle_0_7_0.index", [0u64, 4].map(u64::to_be_bytes).concat()),
        ("shuffle_0_7_0.checksum.CRC32", u64::from(sum).to_be_bytes().to_vec()),
        ("rdd_1_2", b"rows".to_vec()),
    ] {
        let path: PathBuf = info.path(name).unwrap();
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, content)?;
    }

    let context = TransportContext::new(conf, NoOpRpcHandler);
    let client = BlockClient::new(&context, address.into(), "app").with_conf(ClientConf::default());
    client.clone().register_executor("1", &info).await?;
    let dirs: BTreeMap<String, Vec<String>> = client.local_dirs(["1"]).await?;
    assert_eq!(dirs["1"], info.local_dirs);

    let ids = [
        BlockId::Shuffle { shuffle_id: 0, map_id: 7, reduce_id: 0 },
        BlockId::ShuffleBatch { shuffle_id: 0, map_id: 7, start_reduce_id: 0, end_reduce_id: 1 },
        BlockId::Rdd { rdd_id: 1, split: 2 },
    ];
    let mut fetch: Fetch = client.fetch("1", ids);
    for (taken, id) in ids.into_iter().enumerate() {
        assert_eq!(fetch.remaining(), &ids[taken..]);
        assert_eq!(fetch.next().await?, Some((id, Bytes::from("rows"))));
    }
    assert_eq!(fetch.next().await?, None);

    let mut stored = Vec::new();
    client.fetch_to_files("1", ids, root.path(), |id, len: u64| stored.push((id, len))).await?;
    assert_eq!(stored, ids.map(|id| (id, 4)));
    assert_eq!(fs::read(root.path().join("shuffle_0_7_0_1"))?, b"rows");

    let diagnosis = client.diagnose("1", ids[0], ChecksumAlgorithm::Crc32, sum).await?;
    assert_eq!(diagnosis, Diagnosis::ChecksumVerifyPass);
    assert_eq!(client.remove_blocks("1", ["rdd_1_2"]).await?, 1usize);

    let error = client.fetch("1", [ids[2]]).next().await.unwrap_err();
    assert!(error.transport_error().is_some());
    match error {
        ClientError::Block { id, cause, .. } => assert!(id == ids[2] && !cause.is_retryable()),
        ClientError::Request(cause) => panic!("{cause}"),
        ClientError::BadAnswer { reason, .. } => panic!("{reason}"),
        ClientError::RegistrationTimedOut { timeout, .. } => panic!("{timeout:?}"),
        ClientError::File { path, cause, .. } => panic!("{path:?}: {cause}"),
        other => panic!("{other}"),
    }
    Ok(())
}
