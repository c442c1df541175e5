//! A write that fails. The limit on the size of files is the whole process's, so this runs alone.

use std::io::{ErrorKind, Write};

use emberwire_blocks::{ExecutorShuffleInfo, MapOutputWriter, layout};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::test]
async fn an_output_that_lost_bytes_cannot_be_committed() {
    let _survive = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let root = tempfile::tempdir().unwrap();
    let executor = ExecutorShuffleInfo::new([root.path().to_str().unwrap()]);
    let mut writer = MapOutputWriter::create(&executor, 0, 0, 2, None).unwrap();

    let usual = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(100_000), ..usual }).unwrap();
    let result = writer.partition(0).unwrap().write_all(&vec![1; 1 << 20]);
    setrlimit(Resource::Fsize, usual).unwrap();

    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FileTooLarge);
    assert!(error.to_string().contains(&layout::data_file(0, 0)), "{error}");
    assert!(writer.commit().unwrap_err().to_string().contains("an earlier write"));
    assert!(!executor.path(&layout::index_file(0, 0)).unwrap().exists());
}
