//! Fuzz targets. Each is an ordinary function of some bytes that panics if an invariant breaks.

mod input;
mod targets;
mod vectors;

pub use targets::TARGETS;

/// Something to fuzz.
#[derive(Debug)]
pub struct Target {
    /// The name on the command line.
    pub name: &'static str,
    run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
    /// The heap that it may use besides what grows with the input.
    base_memory: u64,
}

impl Target {
    /// Looks a target up by its name.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// The inputs to start from, which are made from the project's test vectors.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        (self.seeds)()
    }

    /// Runs one input, and panics if it breaks an invariant or the memory cap.
    ///
    /// The cap counts what is allocated, so it also catches a buffer that is reserved on a peer's
    /// word and never touched.
    pub fn check(&self, input: &[u8]) {
        let used = allocation_counter::measure(|| (self.run)(input)).bytes_max;
        let cap = self.base_memory + MEMORY_PER_INPUT_BYTE * input.len() as u64;
        assert!(used <= cap, "{} bytes of input took {used} of memory, over {cap}", input.len());
    }
}

/// The environment variable that tells the instrumented binary which target to run.
pub const TARGET_VARIABLE: &str = "EMBERWIRE_FUZZ_TARGET";

/// Targets hold several decoded copies of their input, and a decoded form can be the larger one.
const MEMORY_PER_INPUT_BYTE: u64 = 128;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_passes_its_seeds() {
        for target in TARGETS {
            let seeds = target.seeds();
            assert!(!seeds.is_empty(), "{}", target.name);
            seeds.iter().for_each(|seed| target.check(seed));
        }
    }

    #[test]
    #[should_panic = "1 bytes of input took 1048576 of memory"]
    fn a_reservation_breaks_the_memory_cap() {
        let run = |_: &[u8]| drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 20)));
        Target { name: "greedy", run, seeds: Vec::new, base_memory: 4096 }.check(&[0]);
    }
}
