//! libFuzzer around one target. It is of use only as the driver builds it, with instrumentation.

#![no_main]

use std::sync::LazyLock;

use emberwire_fuzz::{TARGET_VARIABLE, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var(TARGET_VARIABLE).unwrap_or_default();
    Target::named(&name).unwrap_or_else(|| panic!("{TARGET_VARIABLE} names no target"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET.check(input));
