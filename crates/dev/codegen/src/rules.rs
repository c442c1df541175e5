//! The parts of the schema that are not messages: block ids, files and handshakes.

use serde_json::{Value, json};

pub(crate) fn block_ids() -> Value {
    let part = |name, type_, description| json!({ "name": name, "type": type_, "description": description });
    let shuffle = part("shuffle_id", "i32", "The shuffle.");
    let merge = part("shuffle_merge_id", "i32", "The attempt at merging that shuffle.");
    let map = part("map_id", "i64", "The attempt id of the map task.");
    let reduce = part("reduce_id", "i32", "The partition.");
    let mut end = part("end_reduce_id", "i32", "One past the last partition.");
    end["at_least"] = "start_reduce_id".into();
    let form = |name, prefix, description, parts: &[&Value], requested_by: &[&str]| {
        json!({
            "name": name,
            "prefix": prefix,
            "description": description,
            "parts": parts,
            "requested_by": requested_by,
        })
    };
    json!({
        "description": "A block id is a prefix and its parts, all joined by the separator.",
        "separator": "_",
        "part_pattern": "0|[1-9][0-9]*",
        "forms": [
            form(
                "ShuffleBlockId",
                "shuffle",
                "One partition of a map task's output.",
                &[&shuffle, &map, &reduce],
                &["FetchShuffleBlocks", "OpenBlocks"],
            ),
            form(
                "ShuffleBlockBatchId",
                "shuffle",
                "Neighbouring partitions of a map task's output, joined.",
                &[&shuffle, &map, &part("start_reduce_id", "i32", "The first partition."), &end],
                &["FetchShuffleBlocks"],
            ),
            form(
                "RDDBlockId",
                "rdd",
                "A partition of an RDD that is cached on disk.",
                &[&part("rdd_id", "i32", "The RDD."), &part("split", "i32", "The partition.")],
                &["OpenBlocks"],
            ),
            form(
                "ShufflePushBlockId",
                "shufflePush",
                "A block that was pushed to be merged.",
                &[
                    &shuffle,
                    &merge,
                    &part("map_index", "i32", "The partition number of the map task."),
                    &reduce,
                ],
                &[],
            ),
            form(
                "ShuffleBlockChunkId",
                "shuffleChunk",
                "A piece of a merged partition.",
                &[&shuffle, &merge, &reduce, &part("chunk_id", "i32", "The piece, from 0.")],
                &["FetchShuffleBlockChunks", "OpenBlocks"],
            ),
        ],
    })
}

pub(crate) fn storage() -> Value {
    json!({
        "description": "An executor's files. Each is placed by its own name alone.",
        "name_hash": {
            "description": "From `initial`, h = h * `multiplier` + unit for each unit of the name, \
                            wrapping as an i32. The hash is |h|, or 0 if h is -2^31.",
            "unit": "utf16_code_unit",
            "initial": 0,
            "multiplier": 31,
        },
        "path": {
            "description": "With the hash h, the executor's n `local_dirs` and its \
                            `sub_dirs_per_local_dir` s: local_dirs[h % n], then (h / n) % s in \
                            lower-case hexadecimal, then the name.",
            "sub_dir_min_digits": 2,
            "default_sub_dirs_per_local_dir": 64,
        },
        "files": [
            {
                "name": "data",
                "template": "shuffle_{shuffle_id}_{map_id}_0.data",
                "description": "The partitions of a map task, back to back.",
            },
            {
                "name": "index",
                "template": "shuffle_{shuffle_id}_{map_id}_0.index",
                "entry_type": "i64",
                "description": "The offset of each partition in the data file, then that file's size.",
            },
            {
                "name": "checksum",
                "template": "shuffle_{shuffle_id}_{map_id}_0.checksum.{algorithm}",
                "entry_type": "i64",
                "description": "The unsigned 32-bit checksum of each partition. It may be absent.",
            },
            {
                "name": "rdd",
                "template": "rdd_{rdd_id}_{split}",
                "description": "A cached partition, whole.",
            },
        ],
        "parameters": {
            "shuffle_id": "i32",
            "map_id": "i64",
            "algorithm": "string",
            "rdd_id": "i32",
            "split": "i32",
        },
        "checksum_algorithms": ["ADLER32", "CRC32", "CRC32C"],
    })
}

pub(crate) fn handshakes() -> Value {
    let step = |from, envelope: Option<&str>, description, known_answer| {
        json!({
            "from": from,
            "message": if from == "client" { "RpcRequest" } else { "RpcResponse" },
            "envelope": envelope,
            "description": description,
            "known_answer": known_answer,
        })
    };
    let (sasl, auth) = (Some("SaslMessage"), Some("AuthMessage"));
    json!([
        {
            "name": "sasl",
            "description": "DIGEST-MD5 (RFC 2831).",
            "steps": [
                step("client", sasl, "An empty token.", "/request_1_body_hex"),
                step("server", None, "The challenge: realm, nonce, qops and ciphers.", "/challenge_token"),
                step("client", sasl, "The response, with its choice of qop and cipher.", "/request_2_body_hex"),
                step("server", None, "`rspauth`, which the client must check.", "/final_token"),
            ],
            "on_failure": "An RpcFailure. The connection stays open, but no second attempt can succeed.",
            "falls_back_to": null,
            "encryption": "With the qop `auth-conf`, by the cipher that the client chose; otherwise none.",
            "ciphers": ["3des", "rc4", "des", "rc4-56", "rc4-40"],
        },
        {
            "name": "spark_auth",
            "description": "An X25519 exchange, with both public keys sealed by the shared secret.",
            "steps": [
                step("client", auth, "The client's sealed key.", "/challenge/message_hex"),
                step("server", auth, "The server's sealed key, bound to the challenge.", "/response/message_hex"),
            ],
            "on_failure": "An RpcFailure. A server that knows this handshake then closes; one that \
                           knows only SASL stays open.",
            "falls_back_to": "sasl",
            "encryption": "Always. The cipher is not negotiated: both ends must be set to the same.",
            "ciphers": ["AES/CTR/NoPadding", "AES/GCM/NoPadding"],
        },
    ])
}

#[cfg(test)]
mod tests {
    use emberwire_protocol::schema::{AUTH, SHUFFLE};

    use super::*;
    use crate::model::items;

    #[test]
    fn the_steps_are_those_of_the_recorded_handshakes() {
        let recorded = crate::read(&crate::workspace_root().unwrap(), crate::CIPHERS).unwrap();
        let recorded: Value = serde_json::from_str(&recorded).unwrap();
        for handshake in items(&handshakes()) {
            let runs = items(&recorded[handshake["name"].as_str().unwrap()]);
            assert!(!runs.is_empty());
            for (run, step) in
                runs.iter().flat_map(|run| items(&handshake["steps"]).iter().map(move |s| (run, s)))
            {
                let body = run.pointer(step["known_answer"].as_str().unwrap()).unwrap();
                let starts_with = |id| body.as_str().unwrap().starts_with(&format!("{id:02x}"));
                let envelope = AUTH.messages().find(|message| starts_with(message.id));
                assert_eq!(envelope.map(|message| message.name), step["envelope"].as_str());
            }
        }
    }

    #[test]
    fn blocks_are_requested_by_messages_that_exist() {
        for form in items(&block_ids()["forms"]) {
            for name in items(&form["requested_by"]) {
                assert!(SHUFFLE.messages().any(|message| name == message.name), "{name}");
            }
        }
    }
}
