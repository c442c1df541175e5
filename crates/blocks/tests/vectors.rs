//! File placement and checksums, against what Spark computed.

use std::io::Read;
use std::path::PathBuf;

use emberwire_blocks::{ChecksumAlgorithm, ExecutorShuffleInfo};
use serde_json::Value;

fn vectors(name: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("data/spark.json")).unwrap();
    let vectors: Vec<_> = serde_json::from_value(all[name].take()).unwrap();
    assert!(!vectors.is_empty());
    vectors
}

#[test]
fn files_are_placed_as_by_spark() {
    for vector in vectors("paths") {
        let dirs = vector["localDirs"].as_array().unwrap();
        let mut info = ExecutorShuffleInfo::new(dirs.iter().map(|dir| dir.as_str().unwrap()));
        info.sub_dirs_per_local_dir = vector["subDirsPerLocalDir"].as_i64().unwrap() as i32;
        let expected = vector["path"].as_str().map(PathBuf::from);
        assert_eq!(info.path(vector["fileName"].as_str().unwrap()), expected, "{vector}");
    }
}

#[test]
fn some_files_have_no_place() {
    let mut info = ExecutorShuffleInfo::new(["/d0"]);
    for name in ["", ".", "..", "../x", "/x", "a\\b", "a\0b"] {
        assert_eq!(info.path(name), None, "{name:?}");
    }
    for count in [0, -1] {
        info.sub_dirs_per_local_dir = count;
        assert_eq!(info.path("rdd_0_0"), None);
    }
    assert_eq!(ExecutorShuffleInfo::new([""; 0]).path("rdd_0_0"), None);
}

#[test]
fn checksums_are_those_of_spark_however_the_bytes_are_split() {
    for vector in vectors("checksums") {
        let text = |field: &str| vector[field].as_str().unwrap();
        let algorithm = ChecksumAlgorithm::from_name(text("algorithm")).unwrap();
        let data = hex::decode(text("data_hex")).unwrap();
        for (front, back) in (0..=data.len()).map(|at| data.split_at(at)) {
            assert_eq!(
                algorithm.checksum(front.chain(back)).unwrap().to_string(),
                text("checksum")
            );
        }
    }
}
