//! Apache Spark's SASL and AES authentication for emberwire-transport.
