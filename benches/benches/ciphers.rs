//! Each cipher, on a small write and on a large one.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use criterion::{Criterion, Throughput};
use emberwire_auth::internals::Suite;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    for suite in Suite::ALL {
        let mut group = criterion.benchmark_group(format!("{suite:?}"));
        for len in [1 << 10, 256 << 10] {
            let plaintext: Vec<u8> = (0..=250).cycle().take(len).collect();
            group.throughput(Throughput::Bytes(len as u64));
            group.bench_function(format!("encrypt/{len}"), |bencher| {
                bencher.iter_custom(|times| round_trips(suite, &plaintext, times).0);
            });
            group.bench_function(format!("decrypt/{len}"), |bencher| {
                bencher.iter_custom(|times| round_trips(suite, &plaintext, times).1);
            });
        }
        group.finish();
    }
    criterion.final_summary();
}

/// The time spent encrypting, and decrypting. They run together because both ends keep state.
fn round_trips(suite: Suite, plaintext: &[u8], times: u64) -> (Duration, Duration) {
    let (mut encrypter, mut decrypter) = suite.pair();
    let (mut wire, mut out) = (BytesMut::new(), BytesMut::new());
    let (mut encrypting, mut decrypting) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..times {
        out.clear();
        let start = Instant::now();
        encrypter.encrypt(plaintext, &mut wire).unwrap();
        let middle = Instant::now();
        decrypter.decrypt(&mut wire, &mut out).unwrap();
        decrypting += middle.elapsed();
        encrypting += middle - start;
    }
    assert!(out == plaintext, "{suite:?} changed the plaintext");
    (encrypting, decrypting)
}
