//! An authenticated application reaches nothing of another's.

use emberwire_protocol::Encodable;
use emberwire_protocol::shuffle::{
    DiagnoseCorruption, GetLocalDirsForExecutors, OpenBlocks, RegisterExecutor, RemoveBlocks,
};

use crate::fixture::*;

#[tokio::test]
async fn requests_and_streams_are_bound_to_the_application() {
    for aes in ["false", "true"] {
        let settings = [
            ("spark.authenticate", "true"),
            ("spark.authenticate.secret", "shared by all"),
            ("spark.network.crypto.enabled", aes),
        ];
        let host = Host::with(&settings, |_| {}).await;
        let executor = host.executor("B").await;
        executor.write_map(0, &["first", "second"]);
        executor.write("rdd_0_0", "cached");
        let (a, b) = (host.connect("A").await, host.connect("B").await);
        let stream = open(&b, &request("B", &[0], &[0, 1])).await;

        let (app, exec, ids) =
            (|| "B".to_owned(), || EXEC.to_owned(), || vec!["rdd_0_0".to_owned()]);
        let local_dirs = vec![host.root.display().to_string()];
        for message in [
            request("B", &[0], &[0]).to_bytes(),
            OpenBlocks { app_id: app(), exec_id: exec(), block_ids: ids() }.to_bytes(),
            RemoveBlocks { app_id: app(), exec_id: exec(), block_ids: ids() }.to_bytes(),
            GetLocalDirsForExecutors { app_id: app(), exec_ids: vec![exec()] }.to_bytes(),
            RegisterExecutor {
                app_id: app(),
                exec_id: exec(),
                local_dirs,
                sub_dirs_per_local_dir: 1,
                shuffle_manager: String::new(),
            }
            .to_bytes(),
            DiagnoseCorruption {
                app_id: app(),
                exec_id: exec(),
                shuffle_id: 0,
                map_id: 0,
                reduce_id: 0,
                checksum: 0,
                algorithm: "CRC32".into(),
            }
            .to_bytes(),
        ] {
            a.send(message.clone()).await.unwrap();
            assert_refused(
                a.send_rpc(message).await,
                "Client for A not authorized for application B.",
            );
        }
        for other in [a, host.connect("B").await] {
            assert_refused(other.fetch_chunk(stream, 0).await, "not authorized to read stream");
            assert_refused(
                other.stream(format!("{stream}_0")).await,
                "not authorized to read stream",
            );
        }

        assert_refused(
            b.fetch_chunk(stream, 1).await,
            "Received out-of-order chunk index 1 (expected 0)",
        );
        assert_eq!(b.fetch_chunk(stream, 0).await.unwrap(), "first");
        assert_eq!(b.fetch_chunk(stream, 1).await.unwrap(), "second");
        assert_refused(b.fetch_chunk(stream, 2).await, "Unknown stream ID.");
        assert!(executor.path("rdd_0_0").exists());
    }
}
