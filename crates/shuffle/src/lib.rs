//! An external shuffle service for Apache Spark, and its block client.
