//! Apache Spark's transport layer on tokio: RPCs, chunk fetches, streams and uploads.
