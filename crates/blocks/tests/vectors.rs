//! Block ids, file placement, checksums and map outputs, against the schema's known answers.

use std::io::{Read, Write};
use std::path::PathBuf;

use emberwire_blocks::{BlockId, ChecksumAlgorithm, ExecutorShuffleInfo, MapOutputWriter};
use serde_json::Value;

fn vectors(name: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("data/blocks.json")).unwrap();
    let vectors: Vec<_> = serde_json::from_value(all[name].take()).unwrap();
    assert!(!vectors.is_empty());
    vectors
}

#[test]
fn files_are_placed_as_by_spark() {
    for vector in vectors("paths") {
        let dirs = vector["local_dirs"].as_array().unwrap();
        let mut info = ExecutorShuffleInfo::new(dirs.iter().map(|dir| dir.as_str().unwrap()));
        info.sub_dirs_per_local_dir = vector["sub_dirs_per_local_dir"].as_i64().unwrap() as i32;
        let expected = vector["path"].as_str().map(PathBuf::from);
        assert_eq!(info.path(vector["file_name"].as_str().unwrap()), expected, "{vector}");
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
        let data = hex::decode(text("data")).unwrap();
        for (front, back) in (0..=data.len()).map(|at| data.split_at(at)) {
            assert_eq!(
                algorithm.checksum(front.chain(back)).unwrap().to_string(),
                text("checksum")
            );
        }
    }
}

#[test]
fn block_ids_follow_the_grammar() {
    for vector in vectors("block_ids") {
        let text = vector["text"].as_str().unwrap();
        // A pushed block cannot be fetched, so `BlockId` has no form for it.
        if !text.starts_with("shufflePush_") {
            let id: BlockId = text.parse().unwrap();
            assert_eq!(id.to_string(), text);
            for (name, part) in vector["parts"].as_object().unwrap() {
                let field = format!("{name}: {}", part.to_string().trim_matches('"'));
                assert!(format!("{id:?}").contains(&field), "{id:?} lacks {field}");
            }
        }
    }
    for text in vectors("not_block_ids") {
        assert!(text.as_str().unwrap().parse::<BlockId>().is_err(), "{text}");
    }
}

#[test]
fn map_outputs_are_written_as_listed() {
    for vector in vectors("map_outputs") {
        let root = tempfile::tempdir().unwrap();
        let info = ExecutorShuffleInfo::new([root.path().to_str().unwrap()]);
        let unhex = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
        let parts = vector["partitions"].as_array().unwrap();
        let mut writer = MapOutputWriter::create(
            &info,
            vector["shuffle_id"].as_i64().unwrap() as i32,
            vector["map_id"].as_str().unwrap().parse().unwrap(),
            parts.len(),
            ChecksumAlgorithm::from_name(vector["algorithm"].as_str().unwrap()),
        )
        .unwrap();
        for (index, part) in parts.iter().enumerate() {
            writer.partition(index).unwrap().write_all(&unhex(part)).unwrap();
        }
        writer.commit().unwrap();
        for (name, content) in vector["files"].as_object().unwrap() {
            assert_eq!(std::fs::read(info.path(name).unwrap()).unwrap(), unhex(content), "{name}");
        }
    }
}
